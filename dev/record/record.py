"""Records what release 0.1.0 says and stores. Run it through dev/record.sh."""

import json
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import decisions
import hook_lines

import rallypoint_operator
import rallypoint_sidecar
from compat import journals, scenes
from compat.story import Story, document, write_keys
from support import wire
from support.processes import Services, wait_until
from support.valkey import ask

_SETTLING_SECONDS = 1  # longer than a sidecar holds an event back


def record_story(services, out):
    shards = services.shards(2)
    states, statuses = {}, {"unused": document(shards[0], "/status")}
    with Story(services, shards) as story:
        for name in story.states():
            time.sleep(_SETTLING_SECONDS)
            states[name] = {
                "entries": len(journals.events(shards[0])),
                "verdicts": {sidecar: len(told) for sidecar, told in journals.verdicts(shards[0]).items()},
                "roster": document(shards[0], "/roster"),
            }
        statuses["serving"] = document(shards[0], "/status")
        _write(
            out / "journals.json",
            {"events": journals.events(shards[0]), "verdicts": journals.verdicts(shards[0])},
        )
        with wire.Wire(story.sidecars[0].port) as store:
            write_keys(store)
            _archive(shards, out / "shard-folders.tar.gz")
            shutil.rmtree(shards[1].data)
            for shard in shards:
                shard.start().ready()
            store.send(wire.CHECK, [b"a/short", b"d/short"])
            wait_until(lambda: document(shards[1], "/status")["lost"])
        statuses["lost"] = document(shards[1], "/status")
    _write(out / "states.json", states)
    _write(out / "shard-statuses.json", statuses)
    return {name: state["roster"] for name, state in states.items()}, statuses


def _archive(shards, path):
    """Shard 0 has its data in the log, and shard 1 in the snapshot with which a rewritten log begins."""
    ask(shards[1], "BGREWRITEAOF")
    wait_until(lambda: b"aof_rewrite_in_progress:0" in ask(shards[1], "INFO", "persistence"))
    with tarfile.open(path, "w:gz") as archive:
        for index, shard in enumerate(shards):
            shard.process.terminate()
            assert shard.process.wait() == 0
            archive.add(shard.data, str(index))


def record_decisions(rosters, statuses, out):
    diagnoses, passes = {}, {"job": {}, "injected": {}}
    for name, before in scenes.PASSES.items():
        scene = scenes.Scene.of(name, rosters, statuses)
        diagnoses[name] = scene.diagnosis(diagnoses[before]["status"] if before else {})
        for kind, one_pass in ("job", decisions.job_pass), ("injected", decisions.injected_pass):
            passes[kind][name] = one_pass(scene, passes[kind][before]["stored"] if before else None)
    _write(out / "diagnoses.json", diagnoses)
    _write(out / "job-passes.json", passes["job"])
    _write(out / "injected-passes.json", passes["injected"])


def _write(path, value):
    path.write_text(_as_lines(value, depth=1 if isinstance(value, list) else 2) + "\n")


def _as_lines(value, depth):
    """JSON with a line for each item, down to this depth."""
    if depth and isinstance(value, dict):
        items = (f"{json.dumps(key)}: {_as_lines(one, depth - 1)}" for key, one in value.items())
        return "{\n" + ",\n".join(items) + "\n}"
    if depth and value and isinstance(value, list):
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
    return json.dumps(value)


def main(release, out):
    for package in rallypoint_operator, rallypoint_sidecar:
        assert Path(package.__file__).is_relative_to(release), f"{package.__file__} is not the release's"
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        record_decisions(*record_story(services, out), out)
        _write(out / "gateway-lines.json", hook_lines.record(services.shard().ready()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
