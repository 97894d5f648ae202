"""torchrun's address is a Service's, or is left over from another job API."""

import pytest

from support.cluster import djob, template, with_torch
from support.injected import Injected, indexed_job

pytestmark = pytest.mark.full  # tests/launch/test_endpoints.py has the same without a cluster
COUNT = (
    "import torch, torch.distributed as d; d.init_process_group('gloo'); d.all_reduce(n := torch.ones(1)); "
    "print('counted', int(n)); d.destroy_process_group()"
)


def torchrun(pod_template, flags):
    launcher = ["python", "-m", "torch.distributed.run", "--nnodes", "2", *flags.split()]
    pod_template["spec"]["containers"][0]["command"] = [*launcher, "--no-python", "python", "-c", COUNT]
    return with_torch(pod_template)


def through_a_service(name, body):
    """It selects the first pod, as a user's Service for the endpoint would."""
    selector = {"rallypoint.dev/job": name, "batch.kubernetes.io/job-completion-index": "0"}
    spec = {"selector": selector, "ports": [{"port": 29400}], "publishNotReadyAddresses": True}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": f"{name}-meet"}, "spec": spec}
    flags = f"--rdzv-backend c10d --rdzv-id x --rdzv-endpoint {name}-meet:29400 --rdzv-conf read_timeout=200"
    torchrun(body["spec"]["template"], flags)
    return service, body


@pytest.mark.starts(*through_a_service("own", djob("own", "", nodes=2, maxRestarts=0)))
def test_a_distributed_job_trains_through_a_services_name(job):
    assert job.wait(phase="Succeeded")["ranks"]["joined"] == 2
    job.wait_for_logs("counted 2", pods=2)


@pytest.mark.starts(*through_a_service("labelled", indexed_job("labelled")))
def test_an_injected_job_trains_through_a_services_name(job):
    injected = Injected(job.namespace, job.name)
    injected.wait(phase="Succeeded")
    injected.wait_for_logs("counted 2", pods=2)


@pytest.mark.starts(
    djob("stale", nodes=2, maxRestarts=0, template=torchrun(template(""), "--master-addr former-0.former"))
)
def test_a_master_that_names_no_pod_is_shown_and_falls_under_the_timeout(job):
    job.wait(lambda status: "former-0.former, which does not resolve" in status.get("message", ""))
    job.change(rendezvousTimeoutSeconds=1)
    assert "former-0.former" in job.wait(phase="Failed", reason="RendezvousTimeout")["message"]
