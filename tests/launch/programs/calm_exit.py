"""Once imported, it holds Python's exit until Gloo's threads rest.

One that frees a tensor while Python ends aborts the process, and libraries keep a destroyed group's alive.
"""

import atexit
import time
from contextlib import suppress
from pathlib import Path


def _gloo_is_busy():
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has ended
            if "(pt_gloo_runloop) R" in (thread / "stat").read_text():
                return True
    return False


@atexit.register
def _await_gloo():
    while _gloo_is_busy():
        time.sleep(0.001)
