"""How long a job of 3 pods takes to reach init on a real cluster, beside the same job without Rallypoint.

start    From the apply to the last rank's init, beside a plain Indexed Job.
restart  From a fault to the last rank's next init, beside the JobSet controller, which must be installed.

Each pod has one rank of real PyTorch on Gloo. The sides take turns, and the figures are medians. The ranks
give the times, so the nodes' clocks must agree with this machine's. Exits with 1 if a floor is missed, and
with 2 if it could not be measured.

    make cluster && dev/cluster.sh exec sh -c '.venv/bin/python bench/cluster_times.py "$KUBECONFIG" start'
"""

import argparse
import os
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

PODS = 3
SETTLE_SECONDS = 3
COMMAND_LIMIT_SECONDS = 1
JOB_SETS = "jobsets.jobset.x-k8s.io"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("kubeconfig")
parser.add_argument("part", choices=["start", "restart"])
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--only", default="", metavar="TEXT", help="only the rows with this in their name")
options = parser.parse_args()
os.environ["RALLYPOINT_TEST_KUBECONFIG"] = options.kubeconfig
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.cluster import Namespace, djob, eventually, request, with_torch  # noqa: E402
from support.controllers import STAND_IN  # noqa: E402
from support.injected import INJECT, as_env, from_field  # noqa: E402

# It heeds SIGTERM by itself, or the other side would wait out the grace period as PID 1.
PROGRAM = """
import os, signal, time
def tell(what): print(what, os.environ["RANK"], time.time(), flush=True)
tell("command")
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
import torch, torch.distributed as dist
dist.init_process_group("gloo")
tell("init")
while True:
    dist.all_reduce(torch.ones(1))
    if os.path.exists("/tmp/crash-at"):
        at = float(open("/tmp/crash-at").read())
        os.remove("/tmp/crash-at")
        time.sleep(at - time.time())
        os._exit(137)
    time.sleep(0.05)
"""


def pod_template(master=None, labels=None):
    main = {"name": "main", "command": ["python", "-c", PROGRAM]}
    pod = {"metadata": {"labels": {"benchmark": "worker", **(labels or {})}}, "spec": {"containers": [main]}}
    if master:
        rank = from_field("RANK", "metadata.annotations['batch.kubernetes.io/job-completion-index']")
        main["env"] = [rank, *as_env({"WORLD_SIZE": PODS, "MASTER_ADDR": master, "MASTER_PORT": 29500})]
        pod["spec"]["restartPolicy"] = "Never"
    return with_torch(pod)


def indexed(template):
    shape = {"completionMode": "Indexed", "completions": PODS, "parallelism": PODS}
    return shape | {"backoffLimit": 0, "template": template}


def plain_job(labels=None):
    template = pod_template("job-0.job", labels)
    template["spec"]["subdomain"] = "job"
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"benchmark": "worker"}}
    return {
        "api/v1/services": {"kind": "Service", "spec": service},
        "apis/batch/v1/jobs": {"kind": "Job", "spec": indexed(template)},
    }


def job_set():
    workers = {"name": "workers", "template": {"spec": indexed(pod_template("job-workers-0-0.job"))}}
    spec = {"failurePolicy": {"maxRestarts": 3}, "replicatedJobs": [workers]}
    return {"apis/jobset.x-k8s.io/v1alpha2/jobsets": {"kind": "JobSet", "spec": spec}}


def distributed_job(**spec):
    job = djob("job", nodes=PODS, template=pod_template(), **spec)
    return {"apis/rallypoint.dev/v1alpha1/distributedjobs": job}


def submit(namespace, objects):
    for collection, body in objects.items():
        group, _, plural = collection.rpartition("/")
        body = body | {"apiVersion": group.partition("/")[2], "metadata": {"name": "job"}}
        status, text = request("POST", f"/{group}/namespaces/{namespace.name}/{plural}", body)
        assert status == 201, text


def workers(namespace):
    return namespace.call("GET", "Pod", labelSelector="benchmark=worker")["items"]


class Times(NamedTuple):
    command: float
    init: float


def times_since(namespace, since):
    """Until the last rank got there, and the pod of each rank. It asks seldom, to leave them the CPU."""
    for _ in range(300):
        time.sleep(1)
        seen, pods = defaultdict(dict), {}
        for pod in (one["metadata"]["name"] for one in workers(namespace)):
            for what, rank, at in re.findall(r"^(command|init) (\d+) (\S+)$", namespace.logs(pod), re.M):
                if float(at) > since:
                    seen[what][rank], pods[rank] = float(at) - since, pod
        if len(seen["init"]) == PODS:
            return Times(max(seen["command"].values()), max(seen["init"].values())), pods
    sys.exit(f"the ranks never reached init:\n{namespace.kubectl('get', 'all,djob').stdout}")


def crash(namespace, pod):
    at = time.time() + 3
    namespace.kubectl(
        "exec", pod, "-c", "main", "--", "sh", "-c", f"echo {at} >/tmp/x; mv /tmp/x /tmp/crash-at"
    )
    time.sleep(max(0, at - time.time()))
    return at


def delete(namespace, pod):
    at = time.time()
    namespace.delete("Pod", pod)
    return at


def one_run(objects, fault):
    namespace = Namespace.create("times")
    try:
        applied = time.time()
        submit(namespace, objects)
        times, pods = times_since(namespace, applied)
        if fault:
            time.sleep(SETTLE_SECONDS)
            times, _ = times_since(namespace, fault(namespace, pods["1"]))
        return times
    finally:
        # Its own deletion, since a namespace's takes seconds to begin.
        namespace.call("DELETE", "DistributedJob", "job", {"propagationPolicy": "Background"})
        namespace.remove()
        eventually(lambda: not namespace.call("GET", "Pod")["items"], "the pods to go")


class Row(NamedTuple):
    name: str
    ours: dict
    fault: object
    floor: float
    command_limit: float = float("inf")


IN_PLACE = {"restartStrategy": "InPlace"}
PARTS = {
    "start": (
        "a plain Job",
        plain_job(),
        [
            Row("DistributedJob", distributed_job(), None, 1.25),
            Row("Injected Job", plain_job(INJECT), None, 1.25),
        ],
    ),
    "restart": (
        "JobSet",
        job_set(),
        [
            Row("A rank crashes, InPlace", distributed_job(**IN_PLACE), crash, 0.6, COMMAND_LIMIT_SECONDS),
            Row("A pod is deleted, one spare", distributed_job(**IN_PLACE, spares=1), delete, 0.7),
            Row("A rank crashes, Recreate", distributed_job(), crash, 1.15),
        ],
    ),
}


def measure(other, rows):
    """The other side's median for each fault, and ours for each row."""
    cases = {row.fault: (other, row.fault) for row in rows} | {
        row.name: (row.ours, row.fault) for row in rows
    }
    runs = defaultdict(list)
    for number in range(options.runs):
        for key in reversed(cases) if number % 2 else cases:
            runs[key].append(times := one_run(*cases[key]))
            name = key if isinstance(key, str) else "the other side"
            print(f"{name}: command {times.command:.2f} s, init {times.init:.2f} s", file=sys.stderr)
    return {key: Times(*map(median, zip(*found, strict=True))) for key, found in runs.items()}


def has_job_set_controller():
    return JOB_SETS in Namespace("default").kubectl("get", "crd", "-l", f"!{STAND_IN}", "-o", "name").stdout


def main():
    if options.part == "restart" and not has_job_set_controller():
        print(
            f"NOT MEASURED: THIS CLUSTER HAS NO JOBSET CONTROLLER ({JOB_SETS}). Install it.", file=sys.stderr
        )
        return 2
    other_name, other, rows = PARTS[options.part]
    rows = [row for row in rows if options.only in row.name]
    medians, missed = measure(other, rows), False
    print(f"Seconds to the last command's start and the last init. {PODS} pods, medians of {options.runs}.\n")
    print(f"| Case | Rallypoint | With {other_name} | Ratio | Floor |\n|---|---|---|---|---|")
    for row in rows:
        ours, theirs = medians[row.name], medians[row.fault]
        ratio = ours.init / theirs.init
        holds = ratio <= row.floor and ours.command <= row.command_limit
        missed |= not holds
        both = " | ".join(f"{one.command:.1f}; {one.init:.1f}" for one in (ours, theirs))
        print(f"| {row.name} | {both} | {ratio:.2f}x | {row.floor}x{'' if holds else ', MISSED'} |")
    return int(missed)


sys.exit(main())
