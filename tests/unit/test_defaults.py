"""The chart's defaults reach shards and sidecars, unless a job has its own."""

from dataclasses import replace

import pytest

from rallypoint_operator.children import store, workers
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_operator.spec.defaults import parse_defaults
from rallypoint_operator.spec.validation import parse_job
from support.specs import document

SMALL, LARGE = ({"requests": {"memory": size}} for size in ("100Mi", "2Gi"))
TOLERATIONS = [{"key": "pool", "operator": "Exists"}]
DEFAULTS = {
    "store": {
        "resources": SMALL,
        "nodeSelector": {"pool": "system"},
        "tolerations": TOLERATIONS,
        "priorityClassName": "stores",
        "disruptionBudget": True,
    },
    "sidecar": {"resources": SMALL},
}


def built(job):
    installation = Installation("any", defaults=parse_defaults(DEFAULTS))
    children = {one["kind"]: one for one in workers.all_children(parse_job(job), installation, "password")}
    shard, worker = (children[kind]["spec"]["template"]["spec"] for kind in ("StatefulSet", "Job"))
    return {
        "shard": shard["containers"][0]["resources"],
        "sidecar": worker["initContainers"][-1]["resources"],
        "budget": "PodDisruptionBudget" in children,
        **{field: shard.get(field) for field in ("nodeSelector", "tolerations", "priorityClassName")},
    }


def test_a_job_that_does_not_say_gets_the_defaults():
    assert built(document("plain")) == {
        "shard": SMALL,
        "sidecar": SMALL,
        "budget": True,
        "nodeSelector": {"pool": "system"},
        "tolerations": TOLERATIONS,
        "priorityClassName": "stores",
    }


def test_a_jobs_own_fields_win_even_if_they_are_empty():
    job = document("own")
    job["spec"]["store"] = {"resources": LARGE, "nodeSelector": {}, "disruptionBudget": False}
    job["spec"]["sidecar"] = {"resources": LARGE}
    job["spec"]["template"]["spec"]["priorityClassName"] = "urgent"
    assert built(job) == {
        "shard": LARGE,
        "sidecar": LARGE,
        "budget": False,
        "nodeSelector": None,
        "tolerations": TOLERATIONS,
        "priorityClassName": "urgent",
    }


def test_defaults_get_the_limits_that_a_quota_insists_on():
    job, installation = parse_job(document("plain")), Installation("any", defaults=parse_defaults(DEFAULTS))
    limits = NamespaceLimits([{"hard": {"limits.memory": "100Gi"}}])
    shard = store.trial_pod(replace(workers.store_request(job, 1), limits=limits), installation, {})
    (worker,) = workers.worker_jobs(job, workers.AttemptSettings(0, 1, installation, limits=limits))
    ours = shard["spec"]["containers"][0], worker["spec"]["template"]["spec"]["initContainers"][-1]
    assert [one["resources"] for one in ours] == 2 * [SMALL | {"limits": {"memory": "256Mi"}}]


def test_a_misspelt_default_is_refused_by_name():
    with pytest.raises(ValueError, match=r"store\.nodeSelectors"):
        parse_defaults({"store": {"nodeSelectors": {}}})
