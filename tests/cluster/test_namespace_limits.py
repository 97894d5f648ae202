"""Quotas and limit ranges that the user's own pods meet, and that ours must meet too."""

import pytest

from support.cluster import djob, eventually, template
from support.injected import Injected, indexed_job

OWN = {"resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "200m"}}}
RANGE = {
    "type": "Container",
    "min": {"cpu": "60m", "memory": "96Mi"},
    "max": {"memory": "200Mi", "ephemeral-storage": "1Gi"},
    "maxLimitRequestRatio": {"cpu": "7", "memory": "2"},
}


def rule(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "rule"}, "spec": spec}


def under(new_namespace, *rules):
    namespace = new_namespace()
    namespace.apply(*rules)
    eventually(lambda: "used" in namespace.kubectl("get", "quota", "-o", "yaml").stdout, "the quota to count")
    return namespace


@pytest.mark.parametrize("ranges", [[], [rule("LimitRange", limits=[RANGE])]], ids=["quota", "and range"])
def test_shards_and_sidecars_get_what_is_demanded(new_namespace, ranges):
    namespace = under(new_namespace, rule("ResourceQuota", hard={"limits.cpu": 8}), *ranges)
    injected = indexed_job("injected", "join()", pods=1)
    injected["spec"]["template"]["spec"]["containers"][0] |= OWN
    namespace.apply(djob("own", template=template("join()", OWN)), injected)
    namespace.job("own").wait(phase="Succeeded", attempt=0)
    Injected(namespace, "injected").wait(phase="Succeeded")


@pytest.mark.full
def test_workers_do_not_sit_where_the_store_does_not_fit(new_namespace):
    # Room for the first shard, and for the worker, but not for the second shard.
    sized = {"shards": 2, "resources": {"requests": {"memory": "400Mi"}}}
    namespace = under(new_namespace, rule("ResourceQuota", hard={"requests.memory": "700Mi"}))
    namespace.apply(djob("held", template=template("join()", OWN), store=sized, maxRestarts=0))
    job = namespace.job("held")
    assert "exceeded quota" in job.wait(phase="Pending", reason="WaitingForStore")["message"]
    assert not job.workers()
    namespace.apply(rule("ResourceQuota", hard={"requests.memory": "2Gi"}))
    job.wait(phase="Succeeded", restarts=0)
