"""Lets SIGTERM end a Python that is PID 1, as in a container with no `command` for init.sh to wrap."""

import _signal  # type: ignore[import-not-found]
import os


def die_of_sigterm() -> None:
    """The handler is C's own `_exit`, set behind Python's back.

    So it works inside a collective, and a library that chains the handler it finds still finds none.
    """
    try:
        import ctypes
    except ImportError:
        return
    libc = ctypes.CDLL(None)
    libc.signal.argtypes = ctypes.c_int, ctypes.c_void_p
    libc.signal(_signal.SIGTERM, ctypes.cast(libc._exit, ctypes.c_void_p))

    def restore_default() -> None:
        if _signal.getsignal(_signal.SIGTERM) == _signal.SIG_DFL:
            libc.signal(_signal.SIGTERM, None)

    os.register_at_fork(after_in_child=restore_default)
