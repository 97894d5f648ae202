"""Real processes of the release and of the current code, in one job."""

import re

import pytest

from compat import internals
from compat.recordings import STATES, recorded, roster_reaches, timeless
from compat.scenes import PASSES, Scene
from compat.story import Story, document
from rallypoint_sidecar.gateway.delivery import deliver
from support.jobs import Job, succeed
from support.processes import wait_until

_TRAIN = """
import rallypoint_hook, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.ones(1))
print(f"{total.item():.0f} ranks, hook {rallypoint_hook.__file__}")
dist.destroy_process_group()
"""


def start_shards(services, options):
    return [shard.ready() for shard in [services.shard(**options) for _ in range(2)]]


def reconnected(sidecar):
    return sidecar.metric("sidecar_shard_reconnects_total") >= 2 and sidecar.is_linked()


def play(story, shards):
    """Yields each state, once the roster is that of the release alone."""
    played = []
    for state in story.states():
        roster_reaches(shards[0], state, timeless)
        played.append(state)
        yield state
    assert played == list(STATES)


@pytest.mark.parametrize(
    ("shard", "sidecars"),
    [
        ("new", "old old"),
        ("old", "new new"),
        ("new", "old new"),
        pytest.param("old", "new old", marks=pytest.mark.full),
    ],
)
def test_a_job_goes_as_on_the_release_alone(services, versions, shard, sidecars):
    shards = start_shards(services, versions[shard])
    with Story(services, shards, [versions[one] for one in sidecars.split()]) as story:
        assert list(play(story, shards))[-1] == "ended"


@pytest.mark.parametrize("moment", ["pending", "waits"])
def test_new_shards_take_over_the_old_ones_folders_in_the_middle_of_a_job(services, versions, moment):
    shards = start_shards(services, versions["old"])
    with Story(services, shards, [versions["old"]] * 2) as story:
        for state in play(story, shards):
            if state == moment:
                for shard in shards:
                    shard.kill()
                    del shard.argv[: len(versions["old"]["prefix"])]
                    shard.start().ready()
                wait_until(lambda: all(map(reconnected, story.sidecars)), "the sidecars to reconnect")
                roster_reaches(shards[0], state, timeless)
        assert reconnected(story.sidecars[0])


def test_the_new_operator_follows_a_job_of_old_sidecars_and_shards(services, versions):
    def gist(status):
        return [status.get(name) for name in ("phase", "reason", "ranks")]

    shards, released, statuses = start_shards(services, versions["old"]), recorded("job-passes"), {None: None}
    with Story(services, shards, [versions["old"]] * 2) as story:
        for state in play(story, shards):
            scene = Scene(state, document(shards[0], "/roster"), [document(one, "/status") for one in shards])
            statuses[state] = internals.job_pass(scene, statuses[PASSES[state]])["stored"]
            assert gist(statuses[state]) == gist(released[state]["stored"])
            if state == "sealed":
                break
    assert statuses["sealed"]["message"].startswith("all 4 ranks joined")


def test_each_hook_works_with_the_other_releases_gateway(services, versions, release):
    """Each of two nodes loads the hook that the other's sidecar has delivered."""
    with Job([services.shard().ready()], prefixes=[versions["old"]["prefix"], ()]) as job:
        job.prefixes = [(), ()]
        hooks = [job.hook_dir(index) / "python" for index in range(2)]
        for source in (release / "rallypoint_hook").glob("[a-r]*.py"):
            assert (hooks[0] / "rallypoint_hook" / source.name).read_bytes() == source.read_bytes()
        nodes = [
            job.start(index, ["env", f"PYTHONPATH={hook}", "torchrun", "--no-python", "python", "-c", _TRAIN])
            for index, hook in enumerate(reversed(hooks))
        ]
        succeed(nodes)
        for node, hook in zip(nodes, reversed(hooks), strict=True):
            assert f"2 ranks, hook {hook}/" in node.output
        job.await_roster(lambda roster: roster["first_sealed_at"] and roster["hooks"]["nodes"]["count"] == 2)


@pytest.mark.full
def test_the_new_hook_names_the_silent_part_behind_an_old_sidecar(services, versions, tmp_path):
    deliver(tmp_path)
    program = (
        "from rallypoint_hook import gateway; gateway.log('first'); gateway.bypass('it has its reasons'); "
        "join = {'op': 'join', 'function': 'init_rpc', 'port': 1, 'rank': 0, 'world': 2}; "
        "gateway.ask(join, 4, lambda: False)"
    )
    for silent in "sidecar", "store is out of reach", "registrar":
        shard = services.shard(**versions["old"]).ready()
        with Job([shard], 1, prefixes=[versions["old"]["prefix"]]) as job:
            job.prefixes = [()]
            node = job.start(0, ["env", f"PYTHONPATH={tmp_path}/python", "python", "-c", program])
            job.await_held(1)
            frozen = {"sidecar": job.sidecars[0].tree(), "registrar": shard.tree()[:1]}
            for process in frozen.get(silent, shard.tree()):
                process.suspend()
            assert node.wait() == 1
            last = node.output.splitlines()[-1]
            assert re.findall("sidecar|store is out of reach|registrar", last) == [silent]
