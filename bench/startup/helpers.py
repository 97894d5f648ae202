"""An object in a process of its own, so that its descriptors and its CPU time are its own too."""

import asyncio
import inspect
import multiprocessing
import traceback
from contextlib import contextmanager

import uvloop

from rallypoint_common.host import raise_descriptor_limit

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["rallypoint_sidecar.app", "bench.startup.workloads"])


async def _serve(kind, pipe):
    served = kind()
    while True:
        # Raises, and so ends this process, once the benchmark has gone.
        method, arguments = await asyncio.to_thread(pipe.recv)
        try:
            result = getattr(served, method)(*arguments)
            pipe.send((None, await result if inspect.isawaitable(result) else result))
        except Exception:
            pipe.send((traceback.format_exc(), None))


def _main(kind, pipe):
    raise_descriptor_limit()
    uvloop.run(_serve(kind, pipe))


class Helper:
    def __init__(self, kind):
        self._pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_main, args=(kind, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def ask(self, method, *arguments):
        self._pipe.send((method, arguments))

    def answer(self):
        failure, result = self._pipe.recv()
        if failure:
            raise RuntimeError(f"a helper process failed:\n{failure}")
        return result


def ask_all(some, method, *arguments):
    for helper in some:
        helper.ask(method, *arguments)
    return [helper.answer() for helper in some]


@contextmanager
def helpers(kind, count):
    started = []
    try:
        started.extend(Helper(kind) for _ in range(count))
        yield started
    finally:
        for helper in started:
            helper.process.kill()
        for helper in started:
            helper.process.join()
