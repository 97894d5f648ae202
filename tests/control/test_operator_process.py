"""The real operator, with kopf, against an API server whose tokens expire and that has bad times."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
import time

import pytest

from rallypoint_operator.control.cluster import MIRRORED_KINDS
from rallypoint_operator.control.watches import _run_to_the_end
from support.api_server import ApiServer
from support.processes import RALLYPOINT, free_port, http_get, wait_until
from support.specs import document

# Fails while the token's file is missing.
PLUG_IN = """
import json, sys
status = {"token": open(sys.argv[1]).read().strip()}
version = "client.authentication.k8s.io/v1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
"""

# The operator, with a clock that SIGUSR1 sets an hour on.
WITH_A_LEAPING_CLOCK = """
import asyncio, runpy, signal, sys, time
def leap(*_):
    asyncio.BaseEventLoop.time = lambda _: time.monotonic() + 3600
signal.signal(signal.SIGUSR1, leap)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def server():
    with ApiServer() as server:
        yield server


@pytest.fixture
def start(server, tmp_path):
    started = []

    def start(*more, through=(), **user):
        port = free_port()
        flags = ["--kubeconfig", server.kubeconfig(tmp_path, **user), "--metrics-port", str(port)]
        command = [*through, RALLYPOINT, "operator", "--image", "any", *flags, *more]
        log = tmp_path / f"operator-{len(started)}.log"  # capfd drops what is written while it is read
        with log.open("ab") as output:
            started.append(operator := subprocess.Popen(command, stderr=output))
        operator.port, operator.log = port, log
        return operator

    yield start
    for operator in started:
        operator.kill()
        operator.wait()
        print(f"--- {operator.log.name}\n{operator.log.read_text()}")


def wait_for(operator, condition, what):
    wait_until(lambda: operator.poll() is not None or condition(), what, timeout=90)
    assert operator.poll() is None


def assert_serves(server, operator, name):
    """Only a watch tells the operator of a job, and only its own client writes."""
    server.put(document(name), "ADDED")
    wait_for(operator, lambda: ("StatefulSet", f"{name}-store") in server.objects, f"the shards of {name}")


def answered(server, method, code):
    return sum((request[0], request[2]) == (method, code) for request in server.requests)


def await_watches(server, operator, *kinds):
    """Those opened since `server.requests` was cleared. Only an open watch can be ended."""
    wait_for(operator, lambda: all(("WATCH", kind, 200) in server.requests for kind in kinds), "the watches")


@pytest.mark.parametrize("source", ["token file", "exec plug-in"])
def test_renews_its_token_for_requests_and_watches(server, start, tmp_path, source):
    token = tmp_path / "token"
    token.write_text("first\n")
    server.token = "first"
    plug_in = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    users = {
        "token file": {"tokenFile": str(token)},
        "exec plug-in": {"exec": plug_in | {"args": ["-c", PLUG_IN, str(token)]}},
    }
    operator = start(**users[source])
    assert_serves(server, operator, "before")

    # For a while, the renewal fails.
    token.unlink()
    server.token = "second"
    server.end_watches()
    wait_for(operator, lambda: answered(server, "WATCH", 401), "a refused watch")
    assert http_get(operator.port, "/readyz")[0] == 503
    token.write_text("second\n")
    assert_serves(server, operator, "after")


def test_outlasts_5xx_answers_at_its_start_in_requests_and_inside_a_watch(server, start):
    def fail_until(condition):
        server.intercept = lambda *_: 503
        server.requests.clear()
        server.end_watches()
        wait_for(operator, condition, "the failures")
        assert http_get(operator.port, "/healthz")[0] == 200
        server.intercept = lambda *_: None

    operator = start()
    fail_until(lambda: answered(server, "GET", 503) >= 2)
    assert_serves(server, operator, "first")
    fail_until(lambda: answered(server, "WATCH", 503))
    assert_serves(server, operator, "second")
    await_watches(server, operator, "Pod")
    server.requests.clear()
    server.end_watches(500, "Pod")

    def starts_again_while_another_watch_is_busy():
        server.put(server.all("Service")[0])
        return ("GET", None, 200) in server.requests

    wait_for(operator, starts_again_while_another_watch_is_busy, "a new discovery")
    assert_serves(server, operator, "third")
    server.end_watches(500, "Pod")
    operator.terminate()  # while kopf winds down
    assert operator.wait(30) == 0


@pytest.mark.parametrize("flags", [(), ("--lease", "ml/operator")], ids=["alone", "with a Lease"])
def test_stops_on_a_signal_that_comes_while_its_watches_wind_down(server, start, flags):
    operator = start(*flags)
    await_watches(server, operator, "DistributedJob", *MIRRORED_KINDS)
    unanswered, over = set(), threading.Event()

    def hold_watches(method, kind):  # a watcher swallows a cancellation while it waits for the headers
        if method == "WATCH":
            unanswered.add(kind)
            over.wait()

    server.intercept = hold_watches
    try:
        for kind in MIRRORED_KINDS:
            server.end_watches(kind=kind)
        wait_for(operator, lambda: unanswered.issuperset(MIRRORED_KINDS), "the watches to ask again")
        server.end_watches(500, "DistributedJob")
        wait_for(operator, lambda: b"multitasker has failed" in operator.log.read_bytes(), "the wind-down")
        operator.terminate()
        assert operator.wait(30) == 0
    finally:
        over.set()


def test_is_alive_an_hour_after_its_watches_started_again(server, start):
    operator = start(through=[sys.executable, "-c", WITH_A_LEAPING_CLOCK])
    await_watches(server, operator, "DistributedJob")
    server.requests.clear()
    server.end_watches(500, "DistributedJob")
    await_watches(server, operator, "DistributedJob")
    operator.send_signal(signal.SIGUSR1)
    assert_serves(server, operator, "later")


async def spawn_a_stubborn_watcher_and_a_failing_one():
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    async def failing():
        await asyncio.sleep(0)
        raise RuntimeError("a watch has failed")

    tasks = [asyncio.create_task(one()) for one in (stubborn, failing)]
    await asyncio.sleep(0)  # as kopf does
    return tasks


def test_a_watcher_that_swallows_its_cancellation_cannot_leave_it_blind():
    async def run():
        async with asyncio.timeout(30):
            await _run_to_the_end(spawn_a_stubborn_watcher_and_a_failing_one)

    with pytest.raises(RuntimeError, match="a watch has failed"):
        asyncio.run(run())


@pytest.mark.parametrize("turns", range(1, 8))
def test_no_watcher_outlives_a_cancellation_at_any_turn_of_the_loop(turns, monkeypatch):
    """A lost Lease cancels too, and a watcher left behind would act beside the next term's."""
    monkeypatch.setattr("rallypoint_operator.control.watches._WIND_DOWN_SECONDS", 0.05)

    async def cancel_and_list_the_rest():
        watching = asyncio.create_task(_run_to_the_end(spawn_a_stubborn_watcher_and_a_failing_one))
        for _ in range(turns):
            await asyncio.sleep(0)
        watching.cancel()
        await asyncio.wait([watching], timeout=30)
        return watching.cancelled(), asyncio.all_tasks() - {asyncio.current_task()}

    with contextlib.closing(asyncio.new_event_loop()) as loop:  # asyncio.run would hang on what is left
        assert loop.run_until_complete(cancel_and_list_the_rest()) == (True, set())


@pytest.mark.full
def test_outlasts_more_5xx_answers_than_kopf_would_by_itself(server, start):
    operator = start()
    assert_serves(server, operator, "before")
    server.intercept, until = lambda *_: 500, time.monotonic() + 75
    server.end_watches()
    wait_for(operator, lambda: time.monotonic() > until, "the end of the outage")
    server.intercept = lambda *_: None
    assert_serves(server, operator, "after")


@pytest.mark.full
def test_a_watch_that_stays_forbidden_ends_it_rather_than_leave_it_blind(server, start):
    server.intercept = lambda method, kind: 403 if kind == "Pod" else None
    assert start().wait(120) == 1


def is_active(operator):
    return "rallypoint_operator_active 1.0" in http_get(operator.port, "/metrics")[1]


def test_one_of_two_acts_and_hands_over_as_it_stops(server, start):
    first = start("--lease", "ml/operator")
    wait_for(first, lambda: is_active(first), "the first to take the Lease")
    second = start("--lease", "ml/operator")
    wait_for(second, lambda: http_get(second.port, "/readyz")[0] == 200, "the second to stand by")
    assert_serves(server, first, "before")
    assert not is_active(second)
    first.terminate()
    assert first.wait(60) == 0
    assert "" in [
        one["object"]["spec"]["holderIdentity"] for one in server.history if one["object"]["kind"] == "Lease"
    ]
    assert_serves(server, second, "after")


@pytest.mark.parametrize("write", ["POST", "PATCH"], ids=["taking it", "renewing it"])
def test_frees_its_lease_although_a_write_was_under_way(server, start, write):
    def lose_the_answer(*request):
        if request == (write, "Lease") and not written.is_set():
            written.set()
            wait_until(lambda: operator.poll() is not None, "it to stop")

    written, server.before_answer = threading.Event(), lose_the_answer
    operator = start("--lease", "ml/operator")
    wait_for(operator, written.is_set, "the write")
    operator.terminate()
    assert (operator.wait(60), server.all("Lease")[0]["spec"]["holderIdentity"]) == (0, "")


def test_an_operator_that_cannot_renew_its_lease_writes_nothing(server, start):
    operator = start("--lease", "ml/operator")
    assert_serves(server, operator, "before")
    server.intercept = lambda method, kind: 503 if kind == "Lease" else None
    wait_for(operator, lambda: not is_active(operator), "its Lease to run out")
    server.put(document("meanwhile"), "ADDED")
    asked = answered(server, "GET", 503)
    wait_for(operator, lambda: answered(server, "GET", 503) >= asked + 2, "two more tries")
    assert "status" not in server.objects["DistributedJob", "meanwhile"]
    server.intercept = lambda method, kind: None
    wait_for(operator, lambda: ("StatefulSet", "meanwhile-store") in server.objects, "it to go on")
