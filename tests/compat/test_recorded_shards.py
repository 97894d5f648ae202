"""Current sidecars and shards, given what those of the release said and stored."""

import contextlib
import hashlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from compat import journals
from compat.recordings import RELEASED, STATES, comes_to_equal, recorded, roster_reaches, status_reaches
from compat.story import Line, check_keys
from support.processes import wait_until
from support.wire import CHECK, Wire

JOURNALS = recorded("journals")
_DIGEST = "7c999cb23ce4b638d20062a28d1db164317f7f9b9f284d7c9cc40dcf952fd166"


def test_the_recordings_are_as_they_were_made():
    digest = hashlib.sha256()
    for path in sorted(RELEASED.rglob("*.*")):
        digest.update(path.name.encode() + path.read_bytes())
    assert digest.hexdigest() == _DIGEST, (
        "released/ is what the release did: change the code, not these files"
    )


def test_the_recordings_hold_every_kind_of_message():
    events = {event[0] for entry in JOURNALS["events"] for event in json.loads(entry)[1:]}
    assert events == {"up", "down", "join", "attach", "released", "ended", "used", "expired", "fact", "waits"}
    verdicts = {verdict[0] for told in JOURNALS["verdicts"].values() for verdict in told}
    assert verdicts == {"grant", "refuse", "call", "drop", "dismiss"}
    lines = [json.loads(line) for _, _, who, line in recorded("gateway-lines") if who == "hook" and line]
    assert {line["op"] for line in lines} == {
        "join",
        "attach",
        "expired",
        "withdraw",
        "hello",
        "exit",
        "fact",
        "log",
    }


@pytest.mark.parametrize("name", STATES)
def test_the_releases_events_bring_the_same_verdicts_and_rosters(services, name):
    shard, state = services.shard().ready(), STATES[name]
    status_reaches(shard, "unused")
    with journals.left_by_the_release(shard, JOURNALS["events"][: state["entries"]], JOURNALS["verdicts"]):
        roster_reaches(shard, name)
        told = {
            sidecar: JOURNALS["verdicts"][sidecar][:count] for sidecar, count in state["verdicts"].items()
        }
        comes_to_equal(lambda: journals.verdicts(shard), told, f"the verdicts up to {name!r}")
        assert journals.verdicts(shard).keys() == told.keys()


def test_the_last_recorded_state_has_every_event():
    assert STATES["ended"]["entries"] == len(JOURNALS["events"])


@pytest.fixture
def reopened(services):
    with tarfile.open(RELEASED / "shard-folders.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = services.folder / f"data-{member.name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return services.shards(2)


def test_the_releases_shard_folders_open_whole(services, reopened):
    roster_reaches(reopened[0], "ended")
    with Wire(services.sidecar(reopened).ready().port) as store:
        check_keys(store)
    for shard in reopened:
        status_reaches(shard, "serving")


def test_the_loss_of_one_of_the_releases_folders_is_reported_as_before(services, reopened):
    reopened[1].kill()
    shutil.rmtree(reopened[1].data)
    reopened[1].start().ready()
    sidecar = services.sidecar(reopened)
    wait_until(lambda: "has lost the data" in sidecar.log())
    with Wire(sidecar.port) as store:
        assert store.send(CHECK, [b"a/short", b"d/short"]).is_closed()
    status_reaches(reopened[1], "lost")


@pytest.fixture
def hook_dirs(services):
    shard = services.shard().ready()
    with tempfile.TemporaryDirectory(prefix="hooks-") as short:
        folders = [Path(short, str(node)) for node in range(2)]
        for sidecar in [
            services.sidecar([shard], "--node", f"node-{one.name}", "--hook-dir", one) for one in folders
        ]:
            sidecar.ready()
        yield folders


def test_the_releases_hook_gets_the_same_answers(hook_dirs):
    connections, spaces = {}, {}
    with contextlib.ExitStack() as stack:
        for node, number, who, line in recorded("gateway-lines"):
            if number not in connections:
                connections[number] = stack.enter_context(contextlib.closing(Line(hook_dirs[node])))
            if line is None:
                connections[number].close()
            elif who == "hook":
                for then, now in spaces.items():
                    line = line.replace(f'"{then}"', f'"{now}"')
                connections[number].send(line)
            else:
                reply = connections[number].reply()
                _assert_alike(reply, json.loads(line), spaces)
                if "port" in reply:
                    assert stack.enter_context(Wire(reply["port"])).sync() == b""
    assert len(set(spaces.values())) == len(spaces) > 1


def _assert_alike(reply, released, spaces):
    """Ports and the names of spaces differ from run to run, but who shares a space does not."""
    assert reply.keys() >= released.keys(), reply
    assert reply.get("error") == released.get("error")
    if "space" in released:
        assert reply["space"] == spaces.setdefault(released["space"], reply["space"])
