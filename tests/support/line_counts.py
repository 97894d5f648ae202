"""Work as a count of traced lines, which no load on the machine changes."""

import gc
import sys


def lines_run(work):
    lines, tracer = 0, sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    gc.disable()  # or the finalizers of other tests' garbage would count
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(tracer)
        gc.enable()
    return lines
