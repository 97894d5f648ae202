"""Each cause of a stalled or failed start-up, as the status, the Events and `rallypoint status` tell it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from rallypoint_operator.gang.conditions import is_true
from support.cluster import KUBECONFIG, ROOT, djob, eventually, run, template, with_torch
from support.processes import RALLYPOINT

MISHAP = (ROOT / "tests/health/mishap.py").read_text()
WAITS = "join(); pause()"


def with_odd_role(name, odd, nodes=1, **spec):
    """Rank 0 joins. The later ranks have a template of their own."""
    roles = [
        {"name": "good", "nodes": 1, "template": template(WAITS)},
        {"name": "odd", "nodes": nodes, "template": odd},
    ]
    return djob(name, roles=roles, **spec)


def stalled_by(job, cause):
    def only_that(status):
        return status["ranks"].get("joined") and [one["cause"] for one in status.get("missing", ())] == [
            cause
        ]

    return job.wait(only_that)


def pod_and_node(job, index):
    pod = job.namespace.get("Pod", job.workers()[index])
    return {"pod": pod["metadata"]["name"], "node": pod["spec"]["nodeName"]}


def status_command(job, *flags):
    return [RALLYPOINT, "status", job.name, "--kubeconfig", KUBECONFIG, "-n", job.namespace.name, *flags]


def events(job, reason):
    return eventually(lambda: [one for one in job.events() if one["reason"] == reason], f"a {reason} Event")


@pytest.mark.starts(
    with_odd_role("no-gpu", template(WAITS, {"resources": {"limits": {"example.com/gpu": 8}}}), nodes=12)
)
def test_many_pods_are_unschedulable(job):
    stalled_by(job, "Unschedulable")
    status = job.wait(lambda status: status["missing"][0]["podCount"] == 12 and is_true(status, "StoreReady"))
    assert status["ranks"] == {"joined": 1, "expected": 13, "missing": "1-12"}
    assert status["message"].startswith("waiting for ranks 1-12: 12 pods (no-gpu-odd-0-0-")
    assert status["message"].endswith("Insufficient example.com/gpu)")
    assert [event.get("count", 1) for event in events(job, "Unschedulable")] == [1]

    table = run(*status_command(job)).stdout
    assert "[#.......................] 1/13 joined" in table
    assert status["message"] in table
    assert json.loads(run(*status_command(job, "-o", "json")).stdout)["ranks"] == status["ranks"]


@pytest.mark.starts(with_odd_role("no-image", template(WAITS, {"image": "localhost:1/absent:1"})))
def test_an_image_cannot_be_pulled(job, tmp_path):
    [group] = stalled_by(job, "ImagePull")["missing"]
    assert group["pods"] == [pod_and_node(job, 1)]
    assert "localhost:1/absent:1" in group["message"]

    # As a kubectl plug-in, with the namespace of a context that is not the current one.
    settings = json.loads(
        job.namespace.kubectl("config", "view", "--flatten", "--minify", "-o", "json").stdout
    )
    context = settings["contexts"][0]["context"]
    settings["contexts"] = [
        {"name": name, "context": context | {"namespace": namespace}}
        for name, namespace in ((settings["current-context"], "default"), ("team", job.namespace.name))
    ]
    (tmp_path / "config").write_text(yaml.dump(settings))
    path = f"{Path(RALLYPOINT).parent}:{os.environ['PATH']}"
    plugin = [
        "env",
        f"PATH={path}",
        f"KUBECONFIG={tmp_path}/config",
        "kubectl",
        "rallypoint",
        "status",
        job.name,
    ]
    assert "cannot pull the image" in run(*plugin, "--context", "team").stdout
    elsewhere = run(*plugin, check=False)
    assert (elsewhere.returncode, "no DistributedJob no-image in namespace default" in elsewhere.stderr) == (
        1,
        True,
    )


@pytest.mark.starts(djob("late", "if RANK == 1: pause()\njoin()", nodes=2))
def test_a_rank_is_late_and_the_watch_and_the_timeline_show_it(job):
    stalled_by(job, "NotInInit")
    late = pod_and_node(job, 1)
    with subprocess.Popen(status_command(job, "--watch"), stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout.readline() == (
                "Rendezvous  [############............] 1/2 joined  waiting for rank 1: "
                f"pod {late['pod']} on node {late['node']} started but has not reached init\n"
            )
            job.proceed(late["pod"])
            last = watch.communicate(timeout=150)[0].splitlines()[-1]
        finally:
            watch.kill()
    assert (watch.returncode, last.startswith(f"Succeeded  [{'#' * 24}] 2/2 joined")) == (0, True)
    [attempt] = job.status()["timeline"]
    stages = {stage["name"]: stage for stage in attempt["stages"]}
    assert list(stages) == ["StoreReady", "Scheduled", "Started", "Joined", "Complete"]
    assert stages["Joined"]["slowest"][0]["pod"] == late["pod"]
    assert re.search(rf"Joined +[\d.]+ s +{late['pod']} ", run(*status_command(job)).stdout)
    assert len(events(job, "RendezvousComplete")) == 1


@pytest.mark.starts(djob("timeout", "if RANK == 1: pause()\njoin()", nodes=2, maxRestarts=0))
def test_the_rendezvous_timeout_gives_the_verdict(job):
    waiting = stalled_by(job, "NotInInit")["message"]
    job.change(rendezvousTimeoutSeconds=1)
    status = job.wait(phase="Failed", reason="RendezvousTimeout", message=waiting)
    assert (status["firstFailure"]["rank"], status["ranks"]["missing"]) == (1, "1")


AWAITS_A_KEY = """join()
if RANK == 0:
    store.sendall(b"\\x06" + struct.pack("<QQ", 1, 11) + b"/vocabulary")
pause()
"""


@pytest.mark.starts(djob("waiting", AWAITS_A_KEY, nodes=2))
def test_a_running_job_waits_long_for_a_key(job):
    status = job.wait(lambda status: "waits" in status, phase="Running")
    writer = pod_and_node(job, 1)
    assert status["message"] == (
        "rank 0 waits for key /vocabulary, "
        f"which rank 1 in pod {writer['pod']} on node {writer['node']} should write"
    )


@pytest.mark.starts(djob("twins", "RANK = 0\njoin()", nodes=2, maxRestarts=0))
def test_two_pods_claim_one_rank(job):
    status = job.wait(phase="Failed", reason="DuplicateRank")
    assert all(
        words in status["message"] for words in ("duplicate rank 0", "pod twins-0-0-", "pod twins-0-1-")
    )
    assert "missing" not in status


GREEDY = template(
    "pause(); hoard = [b'x' * 2**24 for _ in range(64)]", {"resources": {"limits": {"memory": "64Mi"}}}
)


@pytest.mark.starts(with_odd_role("greedy", GREEDY, maxRestarts=0))
def test_a_pod_is_oom_killed_before_init(job):
    stalled_by(job, "NotInInit")
    greedy = pod_and_node(job, 1)
    job.proceed(greedy["pod"])
    failure = job.wait(phase="Failed")["firstFailure"]
    assert failure.items() >= {"reason": "OOMKilled", "rank": 1, "exitCode": 137, **greedy}.items()


def hookless(ranks):
    """An entry script that replaces PYTHONPATH, on these ranks."""
    script = f'case $RANK in [{ranks}]) PYTHONPATH=${{PYTHONPATH#*:}};; esac; exec python -c "$0" healthy'
    return with_torch(template("", {"command": ["sh", "-c", script, MISHAP]}))


@pytest.mark.starts(djob("stock", nodes=2, template=hookless("01"), maxRestarts=0))
def test_no_pod_has_the_hook_and_the_job_runs_as_on_stock_pytorch(job):
    condition = job.condition("HookActive", job.wait(phase="Succeeded"))
    assert (condition["status"], condition["reason"]) == ("False", "NotLoaded")


@pytest.mark.starts(djob("unhooked", nodes=2, template=hookless("1"), maxRestarts=0))
def test_one_pod_lacks_the_hook(job):
    status = job.wait(phase="Failed", reason="HookNotLoaded")
    assert f"the hook is not active in pod {job.workers()[1]} " in status["message"]
    assert job.condition("HookActive", status)["status"] == "False"


RAISES = with_torch(template("", {"command": ["python", "-c", MISHAP, "raises"]}))


@pytest.mark.starts(djob("victims", nodes=2, template=RAISES, maxRestarts=1))
def test_the_first_failure_is_not_the_victim_and_outlives_the_pods(job, namespace):
    status = job.wait(phase="Failed", attempt=1)
    for attempt in status["timeline"]:
        assert (attempt["stages"][-1]["name"], attempt["failure"][:7]) == ("Complete", "rank 1 ")
    failure = status["firstFailure"]
    assert failure.items() >= {"reason": "Crashed", "rank": 1, "exitCode": 1, **pod_and_node(job, 1)}.items()
    assert "KeyError: 'learning_rate'" in failure["message"]
    job.wait_for_logs("by peer", pods=1)
    namespace.kubectl("delete", "jobs", "-l", f"rallypoint.dev/job={job.name}", "--cascade=foreground")
    assert job.workers() == []
    assert job.status()["firstFailure"] == failure
    watched = run(*status_command(job, "--watch"), check=False)
    assert (watched.returncode, failure["message"] in watched.stdout) == (1, True)


# Last, since its Event takes a minute.
@pytest.mark.starts(djob("no-store", WAITS, store={"nodeSelector": {"pool": "absent"}}))
def test_the_store_is_out_of_reach(job):
    status = job.wait(lambda status: status.get("missing", [{}])[0].get("cause") == "StoreUnreachable")
    assert f"{job.workers()[0]} on node" in status["message"]
    assert "shard no-store-store-0 is not ready (Unschedulable" in status["message"]
    assert "cannot reach the store" in events(job, "StoreUnreachable")[0]["message"]
