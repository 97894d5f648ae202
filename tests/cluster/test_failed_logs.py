"""The first failure's traceback and last lines outlive the restart, for those who may read logs."""

import json

import pytest
import yaml

from support.cluster import KUBECONFIG, djob, eventually, run, template, with_torch
from support.injected import Injected, indexed_job
from support.processes import RALLYPOINT

FAILS_ONCE = """import os, time
if os.environ["RALLYPOINT_ATTEMPT"] != "0":
    time.sleep(3600)
import torch.distributed as dist
dist.init_process_group("gloo")
print("row", 6 * 7, "is private")
raise ValueError("bad row\\n" + "secret" + str(6 * 7))
"""
WORKER = with_torch(template("", {"command": ["python", "-c", FAILS_ONCE]}))


def logs(job, target=None, kubeconfig=KUBECONFIG):
    flags = ["--failed", "--kubeconfig", kubeconfig, "-n", job.namespace.name]
    return run(RALLYPOINT, "logs", target or job.name, *flags, check=False)


def check_evidence(job):
    failure = job.wait(lambda status: status.get("firstFailure"), attempt=1)["firstFailure"]
    expected = {"rank": 0, "exitCode": 1, "exception": "ValueError", "location": "<string>:7"}
    assert failure.items() >= expected.items()
    shown = logs(job)
    assert shown.stdout.startswith("Attempt 0: rank 0 in pod"), shown.stderr
    assert "Last output of rank 0:\nrow 42 is private\n" in shown.stdout
    assert shown.stdout.endswith("line 7, in <module>\nValueError: bad row\nsecret42\n")
    elsewhere = json.dumps([job.status(), job.events(), job.children("ConfigMap")])
    assert "secret42" not in elsewhere and "42 is private" not in elsewhere
    return failure


def without_the_right_to_logs(namespace, folder):
    namespace.kubectl("create", "serviceaccount", "onlooker")
    namespace.kubectl("create", "role", "onlooker", "--verb=get,list", "--resource=distributedjobs,pods")
    namespace.kubectl(
        "create", "rolebinding", "onlooker", "--role=onlooker", f"--serviceaccount={namespace.name}:onlooker"
    )
    config = yaml.safe_load(namespace.kubectl("config", "view", "--raw", "--minify", "--flatten").stdout)
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "onlooker").stdout.strip()}
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return folder / "kubeconfig"


@pytest.mark.starts(djob("recreated", template=WORKER))
def test_the_evidence_outlives_the_pod_and_takes_the_right_to_logs(job, namespace, tmp_path):
    pod = job.wait(lambda status: status.get("firstFailure"), attempt=1)["firstFailure"]["pod"]
    eventually(lambda: pod not in job.workers(), "the failed pod to go")
    check_evidence(job)
    refused = logs(job, kubeconfig=without_the_right_to_logs(namespace, tmp_path))
    assert (refused.returncode, refused.stdout, "pods/log" in refused.stderr) == (1, "", True)


@pytest.mark.starts(djob("in-place", template=WORKER, restartStrategy="InPlace"))
def test_the_evidence_outlives_a_restart_in_place(job):
    check_evidence(job)


@pytest.mark.starts(indexed_job("ended", "print('row', 6 * 7); raise KeyError('label')", pods=1))
def test_after_the_job_has_ended_the_pods_own_log_is_shown(job):
    job = Injected(job.namespace, job.name)
    failure = job.wait(phase="Failed")["firstFailure"]
    assert (failure["exception"], failure["detail"]) == ("KeyError", "KeyError: 'label'")
    job.wait_for_release()
    shown = logs(job, "job/ended")
    assert "row 42\n" in shown.stdout and "KeyError: 'label'\n" in shown.stdout, shown.stderr
