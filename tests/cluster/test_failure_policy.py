"""Rules on the first failure, starts that cannot be whole, and workers that take time to stop."""

import pytest

from support.cluster import WORKER_IMAGE, djob, eventually, template

FATAL_42 = {"rules": [{"name": "bad-config", "action": "FailJob", "onExitCodes": [42]}]}
FLAKY_THEN_FATAL = """join()
assert os.environ['RALLYPOINT_ATTEMPT'] == str(ATTEMPT)
if RANK == 1: raise SystemExit(42 if ATTEMPT else 3)
pause()
"""


@pytest.mark.starts(djob("fatal", FLAKY_THEN_FATAL, nodes=2, failurePolicy=FATAL_42))
def test_one_exit_code_is_retried_and_another_fails_the_job_with_its_logs(job):
    status = job.wait(phase="Failed", reason="FailurePolicy", attempt=1, restarts=1)
    assert "rule bad-config fails the job" in status["message"]
    assert [(entry["cause"], entry["rank"]) for entry in status["history"]] == [("WorkerFailed", 1)] * 2
    assert status["history"][0]["lostSeconds"] > 0
    job.wait_for_release()
    assert ["joined" in log for log in job.logs()] == [True, True]


ONE_SAVES_UNTIL_TOLD = """import signal
if RANK == ATTEMPT == 0:
    signal.signal(signal.SIGTERM, lambda *_: (print('saving'), pause(), os._exit(0)))
join(); time.sleep(3600)
"""


@pytest.mark.starts(
    djob("saver", nodes=2, template=template(ONE_SAVES_UNTIL_TOLD, terminationGracePeriodSeconds=3600))
)
def test_status_says_stopping_while_a_handler_saves_and_no_other_attempt_starts(job, namespace):
    job.wait(phase="Running")
    saver, _ = job.workers()
    job.change(suspend=True)
    assert job.wait(phase="Stopping")["message"].startswith("stopping the workers")
    eventually(lambda: job.workers() == [saver], "the worker without a handler to go")
    eventually(lambda: "saving" in namespace.logs(saver), "its handler")

    job.change(suspend=False)
    status = job.wait(phase="Restarting", attempt=1)
    assert (job.condition("Stopping", status)["status"], job.workers()) == ("True", [saver])
    job.proceed(saver)
    assert job.condition("Stopping", job.wait(phase="Running", attempt=1))["status"] == "False"


def on_port(name, port):
    return {"name": name, "nodes": 1, "template": template("join()", {"ports": [port]})}


TAKEN = {"containerPort": 19998, "hostPort": 19998}
SQUATTER = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "squatter"},
    "spec": {
        "containers": [
            {"name": "main", "image": WORKER_IMAGE, "command": ["sleep", "600"], "ports": [TAKEN]}
        ],
        "terminationGracePeriodSeconds": 0,
    },
}


@pytest.mark.starts(
    SQUATTER,
    djob(
        "crowded",
        roles=[on_port("fits", {"containerPort": 19997}), on_port("waits", TAKEN)],
        rendezvousTimeoutSeconds=4,
        maxRestarts=0,
    ),
)
def test_half_a_gang_gives_way_and_all_of_it_starts_once_there_is_room(own_cluster, job, namespace):
    status = job.wait(lambda status: "history" in status)
    assert "only 1 of 2 pods got a node" in status["firstFailure"]["message"]
    job.change(rendezvousTimeoutSeconds=600)
    namespace.delete("Pod", "squatter")
    status = job.wait(phase="Succeeded", restarts=0)
    assert {entry["cause"] for entry in status["history"]} == {"WaitingForCapacity"}
    assert not job.workers(attempt=0)


@pytest.mark.starts(
    djob(
        "imageless",
        template=template("", {"image": "localhost/absent", "imagePullPolicy": "Never"}),
        startDeadlineSeconds=2,
    )
)
def test_bad_image_fails_the_job_at_its_start_deadline(job):
    status = job.wait(phase="Failed", reason="StartDeadlineExceeded", attempt=0)
    assert "localhost/absent" in status["message"]
    job.wait_for_release()
