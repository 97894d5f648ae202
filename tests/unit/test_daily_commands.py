"""What submit, list, wait, doctor and completion decide without a cluster."""

import sys

import pytest
import yaml
from click.testing import CliRunner

from rallypoint.commands.submit import command as submit
from rallypoint.completion import for_kubectl
from rallypoint.doctor import room, verdicts
from rallypoint.jobs import changes, listing, waiting
from rallypoint_common.errors import SetupError
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.spec.validation import parse_job


def dry_run(*args):
    return CliRunner().invoke(submit, ["--dry-run", "--image", "trainer", *args])


def test_submit_prints_a_valid_job_with_the_words_as_they_were_given():
    program = ["torchrun", "2_Train.py", "--lr", "1e-4", "--name", "y"]
    flags = "--nodes 4 --gpus 8 --memory 64Gi --env A=b=c --volume data:/a --volume data:/b --max-restarts 0"
    printed = dry_run(*flags.split(), "--", *program).stdout
    job = parse_job(yaml.safe_load(printed))
    assert (job.spec.ranks, job.spec.max_restarts, job.gang.name[:6]) == (32, 0, "train-")
    pod = job.spec.template["spec"]
    (main,) = pod["containers"]
    assert (main["command"], main["env"]) == (program, [{"name": "A", "value": "b=c"}])
    assert main["resources"]["limits"] == {"memory": "64Gi", "nvidia.com/gpu": 8}
    assert (len(pod["volumes"]), len(main["volumeMounts"])) == (1, 2)
    assert "'1e-4'" in printed


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "give a command"),
        (["--name", "Big_Job", "--", "true"], "metadata.name"),
        (["--memory", "8GB", "--", "true"], "8Gi"),
        (["--env", "A", "--", "true"], "NAME=VALUE"),
        (["--volume", "data", "--", "true"], "CLAIM:/PATH"),
        (["--volume", "data:/data:ro", "--", "true"], "CLAIM:/PATH"),
        (["myjob", "--nodes", "4", "--", "true"], "--name"),
        (["python", "train.py", "--nodes", "4"], "put -- before"),
    ],
)
def test_submit_refuses_bad_flags(args, words):
    result = dry_run(*args)
    assert result.exit_code and words in result.stderr


@pytest.mark.parametrize(
    ("words", "warned"),
    [
        ("--gpus 8 -- python3 train.py", True),
        ("--gpus 1 -- python3 train.py", False),
        ("--gpus 8 -- torchrun train.py", False),
        ("--gpus 8 -- python -m torch.distributed.run train.py", False),
        ("--gpus 8 --procs-per-node 8 -- python spawn.py", False),
    ],
)
def test_submit_warns_when_nothing_seems_to_start_a_rank_for_each_gpu(words, warned):
    result = dry_run(*words.split())
    assert (result.exit_code, "--procs-per-node" in result.stderr) == (0, warned)


def test_a_row_says_how_long_a_job_has_stalled_and_keeps_text_as_text():
    job = {"kind": "JobSet", "namespace": "ml", "name": "llama", "creationTimestamp": timestamp(0)}
    job |= {"phase": "Running", "attempt": 2, "ranks": {"joined": 8, "expected": 8}, "message": "a\n\x1b[2Jb"}
    _, row = listing.table([job | {"stall": {"since": timestamp(9700)}}], 10_000, False, True)
    assert row.split()[:7] == ["jobset/llama", "Running", "8/8", "2", "5m", "ago", "2h"]
    assert row.isprintable()


def test_a_wait_does_not_take_a_failure_that_is_being_retried_for_the_end():
    job = {"spec": {"restartToken": "new"}, "status": {"phase": "Failed", "message": "out of memory"}}
    assert not waiting.has_reached([waiting.present_status(job)], ["Succeeded"])
    job["status"]["restartToken"] = "new"
    with pytest.raises(SetupError, match="has failed: out of memory"):
        waiting.has_reached([waiting.present_status(job)], ["Succeeded"])


@pytest.mark.parametrize(
    ("phase", "allowed"),
    [
        ("Running", {"restart", "suspend", "resume"}),
        ("Suspended", {"suspend", "resume"}),
        ("Failed", {"retry"}),
        ("Succeeded", set()),
    ],
)
def test_a_change_that_would_do_something_else_is_refused(phase, allowed):
    job = {"spec": {}, "status": {"phase": phase}}
    every = changes.RESTART, changes.RETRY, changes.SUSPEND, changes.RESUME
    assert {one.verb for one in every if changes.objection(one, job) is None} == allowed


def test_doctor_adds_up_the_whole_gang():
    sidecar = {"restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}}
    pods = [({"containers": [{"resources": {"limits": {"cpu": 1}}}], "initContainers": [sidecar]}, 10)]

    def result(hard, used, **spec):
        quota = {"metadata": {"name": "q"}, "spec": {"hard": {"cpu": hard}, **spec}}
        (found,) = room.of_quotas([quota | {"status": {"used": {"cpu": used}}}], pods, {})
        return found.result

    assert [result("11", "0"), result("11", "1"), result("10", "0")] == ["ok", "warning", "problem"]
    assert result("1", "0", scopes=["Terminating"]) == "ok"
    groups = [{"flavors": [{"resources": [{"name": "cpu", "nominalQuota": "8"}]}]}]
    queue = {"metadata": {"name": "q"}, "spec": {"resourceGroups": groups}}
    assert [one.result for one in room.of_cluster_queue(queue, pods)] == ["problem"]


def test_each_of_doctors_complaints_has_a_cure():
    deployment = {"metadata": {"namespace": "system", "name": "operator"}, "spec": {"replicas": 2}}
    ready, stale = deployment | {"status": {"readyReplicas": 2}}, {"spec": {"renewTime": timestamp(0)}}
    queue = {"metadata": {"name": "gpu"}, "spec": {"clusterQueue": "all"}}
    problems = [
        verdicts.of_operator(None, None, "ml", 0),
        verdicts.of_operator(deployment, None, "ml", 0),
        verdicts.of_operator(ready, stale, "ml", 1000),
        verdicts.of_webhook('failed calling webhook "inject": no endpoints'),
        verdicts.of_queue("cpu", [queue]),
        verdicts.of_queue("gpu", [queue]),
    ]
    assert all(one.result == "problem" and one.cure for one in problems)
    assert verdicts.of_operator(ready, stale, "ml", 5).result == "ok"


def test_kubectl_gets_completions(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-rallypoint", "wait", "--for", "su"])
    for_kubectl()
    assert capsys.readouterr().out.lower().split() == ["succeeded", "suspended", ":4"]
