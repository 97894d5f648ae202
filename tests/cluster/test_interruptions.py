"""A job is suspended, held in a queue, runs out of time, or expires."""

import pytest

from support.cluster import djob, eventually

COUNTS = "join(); print('count', add('count')); pause()"


@pytest.mark.starts(djob("suspended", COUNTS, suspend=True, maxRestarts=0))
def test_job_is_created_suspended_resumed_and_suspended_again(job):
    assert job.condition("Suspended", job.wait(phase="Suspended"))["status"] == "True"
    assert not job.children("Pod")
    job.change(suspend=False)
    job.wait(phase="Running", attempt=0)

    job.change(suspend=True)
    job.wait(phase="Suspended")
    job.wait_for_release(workers_too=True)

    job.change(suspend=False)
    status = job.wait(phase="Running", attempt=1, restarts=0)
    assert job.condition("Suspended", status)["status"] == "False"
    assert "firstFailure" not in status
    assert "count 1" in job.wait_for_logs("count", pods=1)[0]


@pytest.mark.starts(djob("queued", COUNTS, labels={"kueue.x-k8s.io/queue-name": "gpus"}, maxRestarts=0))
def test_queue_takes_a_running_job_back_and_admits_it_again(job, namespace):
    job.wait_for_logs("paused", pods=1)
    (indexed,) = job.children("Job")
    assert indexed["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "gpus"

    namespace.patch("Job", "queued-0", {"spec": {"suspend": True}})
    assert "gpus" in job.wait(phase="Pending", reason="Queued")["message"]
    job.wait_for_release(workers_too=True)
    (held,) = job.children("Job")
    assert (held["metadata"]["uid"], held["spec"]["suspend"]) == (indexed["metadata"]["uid"], True)

    namespace.patch("Job", "queued-0", {"spec": {"suspend": False}})
    assert "count 1" in job.wait_for_logs("paused", pods=1)[0]
    job.proceed()
    assert "firstFailure" not in job.wait(phase="Succeeded", attempt=0)


@pytest.mark.starts(djob("overdue", COUNTS, nodes=2))
def test_deadline_passes_and_the_logs_are_kept(job):
    logs = job.wait_for_logs("paused", pods=2)
    job.change(activeDeadlineSeconds=1)
    assert job.condition("Failed", job.wait(phase="Failed", attempt=0))["reason"] == "DeadlineExceeded"
    job.wait_for_release()
    eventually(lambda: job.children("Job")[0]["status"].get("failed") == 2, "the Job to count its pods")
    assert [pod["status"]["phase"] for pod in job.children("Pod")] == ["Failed", "Failed"]
    assert job.logs() == logs


@pytest.mark.starts(djob("expiring", "print('done')", ttlSecondsAfterFinished=3600))
def test_finished_job_expires(job, namespace):
    job.wait(phase="Succeeded")
    job.wait_for_release()
    assert job.logs() == ["done\n"]
    job.change(ttlSecondsAfterFinished=1)
    eventually(lambda: not namespace.get("DistributedJob", job.name), "the job to be deleted")
    eventually(lambda: not job.children("Pod") and not job.children("Secret"), "its children to go")
