"""Real ranks that wait for one of them, as the status, the metrics and `rallypoint stacks` show it."""

import json
import re

import pytest
import yaml

from rallypoint_operator.names import SHARD_METRICS_PORT
from support.cluster import KUBECONFIG, RANK_LIBRARY, djob, eventually, run, template, with_torch
from support.injected import Injected, as_env, example, indexed_job
from support.processes import RALLYPOINT

# Rank 1 stays away for as long as the file exists.
TRAINS = """
import torch, torch.distributed as dist
def next_batch():
    while os.path.exists("/tmp/hold"): time.sleep(0.1)
dist.init_process_group("gloo")
while True:
    next_batch()
    dist.all_reduce(torch.ones(1))
    time.sleep(0.2)
"""
HELD_AT = f"<string>:{RANK_LIBRARY.count(chr(10)) + 5} in next_batch"


def injected_job():
    timeout = {"rallypoint.dev/stall-timeout-seconds": "5"}
    job = indexed_job("injected", TRAINS, timeout)
    pod = with_torch(job["spec"]["template"])["spec"]
    pod["subdomain"] = "injected"
    pod["containers"][0]["env"] += as_env({"MASTER_ADDR": "injected-0.injected"})
    service, _ = example("job")
    service["metadata"]["name"] = service["spec"]["selector"]["batch.kubernetes.io/job-name"] = "injected"
    return service, job


def hold(job, pod, command="touch"):
    job.namespace.kubectl("exec", pod, "-c", "main", "--", command, "/tmp/hold")


def progressing(job, wanted):
    return job.wait(lambda status: job.condition("Progressing", status).get("status") == wanted)


def rallypoint(job, *words, kubeconfig=KUBECONFIG, check=True):
    return run(RALLYPOINT, *words, "--kubeconfig", kubeconfig, "-n", job.namespace.name, check=check)


def kubeconfig_with_role(namespace, role, folder):
    namespace.kubectl("create", "serviceaccount", role)
    namespace.kubectl(
        "create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={namespace.name}:{role}"
    )
    config = yaml.safe_load(namespace.kubectl("config", "view", "--minify", "--flatten").stdout)
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", role).stdout.strip()}
    (folder / role).write_text(json.dumps(config))
    return folder / role


@pytest.mark.starts(djob("llama", nodes=2, maxRestarts=0, template=with_torch(template(TRAINS))))
def test_a_stall_is_shown_clears_and_ends_the_job_only_on_request(job, namespace, tmp_path):
    healthy = progressing(job, "True")["message"]
    innocent, culprit = job.workers()
    node = namespace.get("Pod", culprit)["spec"]["nodeName"]
    hold(job, culprit)
    viewer, editor = (kubeconfig_with_role(namespace, role, tmp_path) for role in ("view", "edit"))
    words = rf"waiting for rank 1 \(pod {culprit} on {node}\) for \d+ s, at {HELD_AT}"
    assert re.match(words, progressing(job, "False")["message"])
    assert re.search(words, rallypoint(job, "status", "llama", kubeconfig=viewer).stdout)

    stacks = rallypoint(job, "stacks", "llama", kubeconfig=editor).stdout
    _, waiting, held = stacks.strip().split("\n\n")
    assert waiting.startswith(f"rank 0 (pod {innocent} on ") and "in all_reduce" in waiting
    assert held.startswith(f"rank 1 (pod {culprit} on {node})") and held.endswith(HELD_AT)
    refused = rallypoint(job, "stacks", "llama", kubeconfig=viewer, check=False)
    assert (refused.returncode, refused.stdout, "pods/exec" in refused.stderr) == (1, "", True)
    assert "all_reduce" not in namespace.http("llama-store-0", SHARD_METRICS_PORT, "/progress")

    hold(job, culprit, "rm")
    assert progressing(job, "True")["message"] == healthy
    job.change(stallTimeoutSeconds=1)
    hold(job, culprit)
    status = job.wait(phase="Failed", reason="Stalled")
    first = status["firstFailure"]
    assert [first[name] for name in ("reason", "rank", "pod", "node")] == ["Stalled", 1, culprit, node]
    [event] = [one for one in job.events() if one["reason"] == "Stalled"]
    assert re.match(words, event["message"])


@pytest.mark.starts(*injected_job())
def test_an_injected_workload_shows_its_stacks_and_its_stall_and_ends_on_request(namespace):
    job = Injected(namespace, "injected")
    progressing(job, "True")
    stacks = json.loads(rallypoint(job, "stacks", "job/injected", "-o", "json").stdout)
    assert (sum(group["rankCount"] for group in stacks["groups"]), stacks["unheard"]) == (2, "")
    _, culprit = job.workers()
    hold(job, culprit)
    assert f"waiting for rank 1 (pod {culprit} on " in job.event("Stalled")["message"]
    first = job.wait(phase="Failed")["firstFailure"]
    assert [first[name] for name in ("reason", "rank", "pod")] == ["Stalled", 1, culprit]
    eventually(lambda: namespace.get("Job", "injected")["status"].get("failed"), "the Job to fail")
