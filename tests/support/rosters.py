"""Rosters and pods for tests of the diagnosis. Times count from T0."""

from rallypoint_contracts.ranges import node_set, rank_set
from rallypoint_operator.diagnosis import Observation, Worker
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.worker_env import Role

T0 = 1_800_000_000


def nodes(indexes):
    return node_set([f"worker-{index}" for index in indexes])


def stage(indexes):
    return {"nodes": nodes(indexes), "first_at": T0 + 2, "slowest": []}


def join(world, missing=(), present=None, sealed_at=None, slowest=(), short=()):
    return {
        "function": "init_process_group",
        "port": 29500,
        "expected": world,
        "joined": world - len(missing),
        "missing": rank_set(missing),
        "nodes": nodes(set(range(world)) - set(missing) if present is None else present),
        "short_nodes": nodes(short),
        "first_at": T0 + 10,
        "sealed_at": sealed_at,
        "slowest": [{"node": f"worker-{index}", "at": T0 + at} for index, at in slowest],
    }


def death(rank, at, how, detail="", index=None):
    node = f"worker-{rank if index is None else index}"
    return {"rank": rank, "node": node, "at": T0 + at, "how": how, "detail": detail}


def roster(hooked, **fields):
    empty = {name: [] for name in ("launches", "joins", "errors", "findings", "deaths", "waits")}
    arrived = T0 + 10 if fields.get("joins") or fields.get("launches") else None
    times = {"attempt": 0, "first_arrival_at": arrived, "first_sealed_at": None}
    return times | empty | {"sidecars": stage(hooked), "hooks": stage(hooked)} | fields


def worker(index, **fields):
    running = {"host": f"gpu-{index}", "created": T0, "scheduled": T0 + 1, "started": T0 + 3}
    return Worker(f"llama-0-{index}", "worker", index, **running | fields)


def observation(count, seen_roster, procs=1, odd=(), **fields):
    """A job whose workers all run, except for those in `odd`."""
    workers = {index: worker(index) for index in range(count)} | {one.index: one for one in odd}
    return Observation([Role("worker", count, procs)], list(workers.values()), seen_roster, **fields)


def pod(index, status, host="gpu-1", **metadata):
    return {
        "metadata": {
            "name": f"llama-0-{index}",
            "creationTimestamp": timestamp(T0),
            "labels": {"rallypoint.dev/role": "worker"},
            "annotations": {"batch.kubernetes.io/job-completion-index": str(index)},
            **metadata,
        },
        "spec": {"nodeName": host, "initContainers": [{"name": "rallypoint", "restartPolicy": "Always"}]},
        "status": status,
    }
