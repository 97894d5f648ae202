"""Checks the watcher's reading of bytecode on whichever Python runs this. It needs no PyTorch."""

import datetime
import sys

from rallypoint_hook import watch_code

seen = []


class Work:
    def wait(self, *_, **__):
        frame = sys._getframe(1)
        place = frame.f_code, frame.f_lasti
        loops, unreachable = watch_code.flow(*place, frame.f_lineno)
        seen.append((watch_code.callee(*place), len(loops), [line - frame.f_lineno for line in unreachable]))

    other = wait


def program(work, first):
    work.wait()
    work.wait(datetime.timedelta(seconds=5), 1)
    work.wait(timeout=[1, 2][0])
    work.other(work.wait)
    for _ in range(1):
        while len(seen) < 5:
            work.wait()
    if first:
        work.wait()
    else:
        print("another branch")
    return first


program(Work(), True)
assert seen == [*[("wait", 0, [])] * 3, ("other", 0, []), ("wait", 2, []), ("wait", 0, [2])], seen
