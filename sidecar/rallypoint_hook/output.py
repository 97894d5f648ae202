"""Keeps the last of what a rank writes to sys.stdout and sys.stderr, in memory that its sidecar can read.

So it is there even after SIGKILL. The streams stay the same objects on the same descriptors, and what native
code writes to those is not seen.
"""

from __future__ import annotations

import atexit
import contextlib
import mmap
import os
import socket
import struct
import sys
from typing import Any, Callable

from . import gateway, names

RING_BYTES = 8192
_MFD_CLOEXEC = 1
# How much has been written, and how much of that before the current line.
_HEADER = struct.Struct("QQ")


class Ring:
    """Threads and forked children write without a lock. At worst, that garbles a line of the copy."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory

    def add(self, text: str) -> None:
        memory, data = self._memory, text[-RING_BYTES:].encode(errors="replace")[-RING_BYTES:]
        end, line = _HEADER.unpack_from(memory)
        if data[:1] == b"\r" and data[1:2] != b"\n":  # a progress bar would soon fill the ring
            end, data = line, data[1:]
        start = _HEADER.size + end % RING_BYTES
        fits = min(len(data), len(memory) - start)
        memory[start : start + fits] = data[:fits]
        if fits < len(data):
            memory[_HEADER.size : _HEADER.size + len(data) - fits] = data[fits:]
        newline = data.rfind(b"\n")
        _HEADER.pack_into(memory, 0, end + len(data), line if newline < 0 else end + newline + 1)


def read(descriptor: int) -> str:
    """For the sidecar. Half of the ring, since a shorter redraw of a line leaves old bytes after the end."""
    memory = os.pread(descriptor, _HEADER.size + RING_BYTES, 0).ljust(_HEADER.size + RING_BYTES, b"\0")
    end, ring = _HEADER.unpack_from(memory)[0], memory[_HEADER.size :]
    cut, size = end % RING_BYTES, min(end, RING_BYTES // 2)
    return (ring[cut:] + ring[:cut])[RING_BYTES - size :].decode(errors="replace")


_rings: list[Ring] = []
_owner = 0


def keep() -> None:
    """Once in each process, and only if a sidecar takes the memory."""
    global _owner
    if _owner == os.getpid() or os.environ.get(names.KEEP_OUTPUT) == "0":
        return
    _owner = os.getpid()
    with contextlib.suppress(OSError, AttributeError, ImportError, KeyError):
        ring, is_first = Ring(_shared_memory()), not _rings
        _rings[:] = [ring]
        for stream in (sys.__stdout__, sys.__stderr__) if is_first else ():
            if stream is not None:
                stream.write = _copying(stream.write, _rings)  # type: ignore[method-assign]
                atexit.register(_unwrap, stream)


def _unwrap(stream: Any) -> None:
    """The wrapper makes a cycle, which could keep Python from closing the stream and so from flushing it."""
    vars(stream).pop("write", None)


def _shared_memory() -> mmap.mmap:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sidecar:
        sidecar.setblocking(False)
        sidecar.connect(os.path.join(os.environ[names.HOOK_DIR], names.OUTPUT_SOCKET))
        with open(_memory_file(), "r+b", buffering=0) as file:
            file.write(bytes(_HEADER.size + RING_BYTES))
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", file.fileno())
            sidecar.sendmsg([gateway.token().encode()], [rights])
            return mmap.mmap(file.fileno(), 0)


def _memory_file() -> int:
    """Through libc, since conda's Pythons are built without os.memfd_create."""
    import ctypes

    descriptor: int = ctypes.CDLL(None).memfd_create(b"rallypoint-output", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    return descriptor


def _copying(original: Callable[[str], int], rings: list[Ring]) -> Callable[[str], int]:
    def write(text: str) -> int:
        written = original(text)
        try:
            rings[0].add(text)
        except Exception:  # as when Python, at its very end, has emptied this module
            return written
        return written

    return write
