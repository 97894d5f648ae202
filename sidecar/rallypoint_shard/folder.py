"""A shard's data folder: one shard at a time, and no trust in a log that a crash may have cut short."""

import fcntl
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from rallypoint_common.errors import SetupError

log = logging.getLogger(__name__)

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class DataFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Holds the boot in which Valkey was started, until it stops cleanly and so syncs its log.
        self._running = path / "running"
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._note_this_boot()
        except BlockingIOError:
            raise SetupError(f"another shard is using {path}") from None
        except OSError as error:
            raise SetupError(f"cannot keep data in {path}: {error.strerror}") from None

    def _note_this_boot(self) -> None:
        boot = _BOOT_ID.read_bytes()
        if self._running.exists() and self._running.read_bytes() not in (boot, b""):
            # Served as it is, the log would pass its lost end off as missing keys. An empty shard is noticed.
            aside = self._path / "incomplete"
            shutil.rmtree(aside, ignore_errors=True)
            with suppress(FileNotFoundError):
                (self._path / "appendonlydir").rename(aside)
            log.error("this shard's machine went down while it ran, so its log is set aside in %s", aside)
        with self._running.open("wb", buffering=0) as note:
            note.write(boot)
            os.fsync(note.fileno())
        os.fsync(self._lock)

    def release(self, synced: bool) -> None:
        if synced:
            self._running.unlink(missing_ok=True)
        os.close(self._lock)
