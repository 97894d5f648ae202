"""The operator under 100 jobs and 2,000 worker pods, on a real API server. Those pods are never scheduled.

Reports its peak memory, before and after a restart; how long a new job waits for its children, on the empty
and on the loaded cluster; and its writes for jobs of different sizes. One job does run, to show how far its
status lags behind a rank's arrival. Exits with 1 if a limit is missed.

    make cluster && dev/cluster.sh exec sh -c '.venv/bin/python bench/operator_scale.py "$KUBECONFIG"'
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

MEMORY_LIMIT_MIB = 300
CHILDREN_LIMIT_SECONDS = 2
LAG_LIMIT_SECONDS = 5
SIZES = (5, 200, 1000)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("kubeconfig")
parser.add_argument("--jobs", type=int, default=100)
parser.add_argument("--pods", type=int, default=2000)
options = parser.parse_args()
os.environ["RALLYPOINT_TEST_KUBECONFIG"] = options.kubeconfig
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rallypoint_operator.control.api import RESOURCES  # noqa: E402
from support.cluster import (  # noqa: E402
    SYSTEM_NAMESPACE,
    Namespace,
    active_operator,
    djob,
    eventually,
    request,
    template,
)

SYSTEM = Namespace(SYSTEM_NAMESPACE)
OPERATOR = "deploy/rallypoint-operator"
NOWHERE = {"rallypoint.dev/benchmark": "no-such-node"}
CHILD_KINDS = ("Secret", "Service", "NetworkPolicy", "StatefulSet", "Job")


def submit(namespace, name, nodes):
    job = djob(
        name, nodes=nodes, template=template("", nodeSelector=NOWHERE), store={"nodeSelector": NOWHERE}
    )
    return namespace.call("POST", "DistributedJob", body=job)


def is_settled(job):
    causes = {group["cause"] for group in job.get("status", {}).get("missing", ())}
    return causes == {"Unschedulable"}


def wait_until_settled(namespace):
    def settled():
        time.sleep(2)
        return all(map(is_settled, namespace.list("DistributedJob")))

    eventually(settled, "every job to report all its pods", timeout=1200)


def seconds_to_children(namespace, name):
    started = time.monotonic()
    submit(namespace, name, 1)
    while namespace.get("Job", f"{name}-0") is None:  # the last child to be created
        time.sleep(0.02)
    elapsed = time.monotonic() - started
    assert all(namespace.list(kind, job=name) for kind in CHILD_KINDS)
    return elapsed


def writes(namespace, nodes):
    """Counted from outside: the job's versions in the API server's history, its children and its Events."""
    job = namespace.job(f"size-{nodes}")
    started = time.monotonic()
    version = submit(namespace, job.name, nodes)["metadata"]["resourceVersion"]
    eventually(lambda: is_settled({"status": job.status()}), "the job to report all its pods", timeout=600)
    seconds = time.monotonic() - started
    query = {"resourceVersion": version, "fieldSelector": f"metadata.name={job.name}", "timeoutSeconds": "10"}
    history = request("GET", RESOURCES["DistributedJob"].path(namespace.name), watch="true", **query)[1]
    managers = {one["manager"] for pod in job.children("Pod") for one in pod["metadata"]["managedFields"]}
    assert managers <= {"kube-controller-manager", "kube-scheduler"}, f"pods were written by {managers}"
    return {
        "children": sum(len(job.children(kind)) for kind in CHILD_KINDS),
        "events": len(job.events()),
        "status": len(history.splitlines()),
        "seconds_until_all_pods_exist": round(seconds, 1),
    }


def delays(namespace):
    """Each rank joins right after the status was written, when the next write is furthest away."""
    job, nodes, started = namespace.job("live"), 5, time.monotonic()
    namespace.apply(djob(job.name, "pause(); join()", nodes=nodes))
    job.wait(lambda status: job.condition("StoreTuned", status).get("reason") == "SysctlForbidden")
    fallback, lags = time.monotonic() - started, []
    job.wait_for_logs("paused", pods=nodes)
    for joined, pod in enumerate(job.workers()[:-1], 1):
        started = time.monotonic()
        job.proceed(pod)
        job.wait(lambda status, joined=joined: status["ranks"]["joined"] == joined)
        lags.append(time.monotonic() - started)
    namespace.delete("DistributedJob", job.name)
    return {"seconds_to_fall_back_from_sysctls": round(fallback, 1), "worst_status_lag": round(max(lags), 1)}


def peak_memory_mib():
    status = SYSTEM.kubectl(
        "exec", eventually(active_operator, "an active operator"), "--", "cat", "/proc/1/status"
    ).stdout
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024)


def versions(namespace):
    return [job["metadata"]["resourceVersion"] for job in namespace.list("DistributedJob")]


def restart_operator():
    SYSTEM.kubectl("rollout", "restart", OPERATOR)
    SYSTEM.kubectl("rollout", "status", OPERATOR)


def main():
    namespace = Namespace.create("operator-scale")
    try:
        restart_operator()
        empty = [seconds_to_children(namespace, f"early-{number}") for number in range(5)]
        report = {"peak_mib_empty": peak_memory_mib()}
        report |= delays(namespace)
        report["writes_by_pods"] = {nodes: writes(namespace, nodes) for nodes in SIZES}

        for number in range(options.jobs):
            submit(namespace, f"load-{number}", options.pods // options.jobs)
        wait_until_settled(namespace)
        loaded = [seconds_to_children(namespace, f"late-{number}") for number in range(10)]
        wait_until_settled(namespace)
        report["worker_pods"] = len(namespace.list("Pod", component="worker"))
        report["peak_mib_loaded"] = peak_memory_mib()

        time.sleep(5)
        before = versions(namespace)
        restart_operator()
        time.sleep(45)  # nothing marks the end of its first pass over every job
        report["jobs_rewritten_by_a_restart"] = sum(
            a != b for a, b in zip(before, versions(namespace), strict=True)
        )
        report["peak_mib_restarted"] = peak_memory_mib()
    finally:
        namespace.remove()
    report["seconds_to_children"] = {
        "median_empty": round(statistics.median(empty), 2),
        "median_loaded": round(statistics.median(loaded), 2),
        "loaded_to_empty": round(statistics.median(loaded) / statistics.median(empty), 2),
        "worst_loaded": round(max(loaded), 2),
    }
    print(json.dumps(report, indent=2))
    memory = max(report["peak_mib_loaded"], report["peak_mib_restarted"])
    *_, large, largest = (report["writes_by_pods"][nodes]["status"] for nodes in SIZES)
    return (
        memory > MEMORY_LIMIT_MIB
        or max(loaded) > CHILDREN_LIMIT_SECONDS
        or report["worst_status_lag"] > LAG_LIMIT_SECONDS
        or largest > large
    )


if __name__ == "__main__":
    sys.exit(int(main()))
