"""The user's command, as one attempt gets it."""

from __future__ import annotations

import os
import re
import signal

from . import names

_REFERENCE = re.compile(r"\$\((\w+)\)")


def given_environment() -> dict[str, str]:
    """Not os.environ, to which Python adds LC_CTYPE under the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, _, value in entries if name}


class UserCommand:
    def __init__(self, words: list[str], environment: dict[str, str]) -> None:
        self._words, self._kept = words, environment.get(names.KEPT, "").split()
        self._environment = {
            name: value for name, value in environment.items() if not name.startswith(names.PREFIX)
        }

    def start(self, variables: dict[str, str]) -> int:
        """Its pid. Kubernetes has left each $(NAME) of these variables as it was, not knowing NAME."""
        ours = {name: value for name, value in variables.items() if name not in self._kept}

        def expand(text: str) -> str:
            return _REFERENCE.sub(lambda found: ours.get(found[1], found[0]), text)

        environment = {name: expand(value) for name, value in self._environment.items()}
        words = list(map(expand, self._words))
        # Until the child has the default handlers, a signal to it would be taken for one to us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return pid
        try:
            _reset_signals()
            os.setsid()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execvpe(words[0], words, {**environment, **ours})
        except OSError as error:
            os.write(2, os.fsencode(f"rallypoint: cannot run {words[0]}: {error.strerror}\n"))
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)
        finally:
            os._exit(126)


def _reset_signals() -> None:
    """Python ignores these two, and a program would inherit that."""
    for number in signal.valid_signals():
        if number in (signal.SIGPIPE, signal.SIGXFSZ) or callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
