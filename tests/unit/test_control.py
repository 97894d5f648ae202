"""The operator's loops, and answers of the API server that a cluster gives only under contention."""

import asyncio

import pytest

from rallypoint_operator.children.installation import Installation
from rallypoint_operator.control import stores
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.cluster import Cluster
from rallypoint_operator.control.loops import Loops
from rallypoint_operator.names import Gang


def test_a_gang_that_fails_and_one_that_hangs_stall_no_other():
    async def scenario():
        loops, passes, tries = Loops(), asyncio.Queue(), asyncio.Queue()

        async def fail():
            tries.put_nowait(None)
            raise KeyError("a bug")

        async def serve():
            passes.put_nowait(None)
            return 0

        for name, reconcile in {"fails": fail, "hangs": asyncio.Event().wait, "well": serve}.items():
            loops.start(("ml", name), name, reconcile)
        async with asyncio.timeout(30):
            for queue in (passes, tries) * 2:
                await queue.get()
        await loops.close()
        return len(asyncio.all_tasks())

    assert asyncio.run(scenario()) == 1


def test_a_loop_that_is_woken_as_it_is_closed_ends():
    async def reconcile():
        return 60

    async def ends_when_closed(turns):
        loops = Loops()
        loops.start("gang", "gang", reconcile)
        for _ in range(10):  # until it rests
            await asyncio.sleep(0)
        loops.wake("gang")
        for _ in range(turns):
            await asyncio.sleep(0)
        return bool((await asyncio.wait([asyncio.create_task(loops.close())], timeout=10))[0])

    assert [turns for turns in range(5) if not asyncio.run(ends_when_closed(turns))] == []


def test_only_a_password_that_exists_counts_as_provided():
    def provide(reason):
        class Refusing:
            async def create(self, body):
                raise ApiError(409, {"reason": reason})

        cluster = Cluster(Refusing(), None, Installation("image"))
        asyncio.run(stores.provide_password(cluster, Gang("ml", "job", "1")))

    provide("AlreadyExists")
    with pytest.raises(ApiError):
        provide("Conflict")
