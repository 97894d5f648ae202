"""The JobSet example under the real controller."""

import pytest

from support.cluster import Namespace, eventually
from support.injected import COUNTS, Injected, example, running

pytestmark = pytest.mark.real_controller("jobsets.jobset.x-k8s.io")


@pytest.fixture
def namespace(new_namespace, with_queue):
    """With manageJobsWithoutQueueName, Kueue holds a JobSet that has no queue for ever."""
    has_kueue = (
        Namespace("default").kubectl("get", "crd/localqueues.kueue.x-k8s.io", check=False).returncode == 0
    )
    return with_queue("default", cpu="4") if has_kueue else new_namespace()


def test_restarted_job_set_meets_again_on_empty_keys_and_is_cleaned_up(namespace):
    (job_set,) = example("jobset")
    job_set["spec"]["failurePolicy"] = {"maxRestarts": 1}
    crashes_if_told = f"{COUNTS}\nif os.path.exists('/tmp/crash'): raise RuntimeError('told to')"
    running(job_set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"], crashes_if_told)
    namespace.apply(job_set)
    gang = Injected(namespace, "jobset")
    assert gang.counts() == ["count 1", "count 2"]
    gang.wait(phase="Running", attempt=0)

    first = gang.worker_uids()
    namespace.last_exec(gang.workers()[1], "main", "touch", "/tmp/crash", "/tmp/proceed")
    assert gang.counts(other_than=first) == ["count 1", "count 2"]
    gang.wait(phase="Running", attempt=1)

    gang.proceed()
    eventually(lambda: gang.status()["phase"] == "Succeeded", gang.describe)
    gang.wait_for_release()
    namespace.kubectl("delete", "jobset", "jobset")
    gang.wait_until_nothing_is_left()
