"""What every Python in a worker runs as it starts. It is compiled each time, so it stays small."""

import _socket
import atexit
import os
import sys

from . import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WATCHED = (
    "torch.distributed",
    "torch.distributed.rpc",
    "torch.distributed.launcher.api",
    "torch.utils.data._utils.signal_handling",
)


def start() -> None:
    environ = os.environ
    if names.HOOK_DIR not in environ or any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        return
    # Launchers and programs overwrite these, so keep what the first Python was given, even if nothing.
    for ours, theirs in (names.ADOPTED_ADDR, "MASTER_ADDR"), (names.MASTER_PORT, "MASTER_PORT"):
        environ.setdefault(ours, environ.get(theirs) or environ.get("PET_" + theirs, ""))
    # In a container without a command, no start script has seen to this.
    if "PYTHONUNBUFFERED" not in environ:
        environ["PYTHONUNBUFFERED"] = "1"
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(line_buffering=True)
    sys.meta_path.insert(0, _Watcher())
    atexit.register(_at_exit)
    if os.getpid() == 1 and environ.get(names.INIT) == "1":
        from .first_process import die_of_sigterm

        die_of_sigterm()
    node = environ.get(names.NODE, "")
    announcer = _socket.socket(_socket.AF_UNIX)
    announcer.setblocking(False)
    try:
        announcer.connect(os.path.join(environ[names.HOOK_DIR], names.SOCKET))
        # Node names need no escaping, and importing json would take longer than all the rest.
        announcer.send(f'{{"op":"fact","kind":"hook","node":"{node}"}}\n'.encode(), _socket.MSG_NOSIGNAL)
    except OSError:
        pass  # only the roster's loss: a program that needs the sidecar will say so when it does
    finally:
        announcer.close()


def _at_exit() -> None:
    # After an interrupt, the imports below would make Python forget it, and exit with 1 in place of 130.
    raised = hasattr(sys, "last_value") and not isinstance(sys.last_value, KeyboardInterrupt)
    if raised or f"{__package__}.gateway" in sys.modules:
        try:
            from . import endings
        except Exception:  # the program may have run out of memory or of descriptors
            return
        endings.say_goodbye()


class _Watcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name not in _WATCHED:
            return None
        from . import importing

        return importing.find_and_watch(name)
