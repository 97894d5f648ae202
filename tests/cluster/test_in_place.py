"""restartStrategy: InPlace, with spares and minNodes."""

import json

import pytest

from support.cluster import WORKER_IMAGE, djob, eventually, template

# Each start says who it is. A rank then waits for a file that names what it should do in this attempt.
OBEYS = """
import sys
attempt = os.environ["RALLYPOINT_ATTEMPT"]
join()
seen = [os.environ[name] for name in ("WORLD_SIZE", "MASTER_ADDR", "COPY")]
print("start", json.dumps([int(attempt), RANK, add("count"), *seen, *sys.argv[1:]]))
while not os.path.exists(f"/tmp/exit-{attempt}"):
    if add("done", 0):
        sys.exit()
    time.sleep(0.1)
if not (code := int(open(f"/tmp/exit-{attempt}").read())):
    add("done")
sys.exit(code)
"""


def in_place(name, **spec):
    container = {"args": ["--rank=$(RANK)"], "env": [{"name": "COPY", "value": "$(NODE_RANK)"}]}
    spec = {"nodes": 2, "template": template(OBEYS, container)} | spec
    return djob(name, restartStrategy="InPlace", **spec)


def exit_with(job, pod, attempt, code):
    write = f"echo {code} > /tmp/draft && mv /tmp/draft /tmp/exit-{attempt}"
    job.namespace.last_exec(pod, "main", "sh", "-c", write)


def starts(job, attempt, count):
    """By rank, the pod of each start in this attempt, and what its program saw."""

    def all_started():
        lines = [(pod, line) for pod in job.workers() for line in job.namespace.logs(pod).splitlines()]
        said = [(pod, json.loads(line[6:])) for pod, line in lines if line.startswith("start ")]
        found = {words[1]: (pod, *words[2:]) for pod, words in said if words[0] == attempt}
        return found if len(found) == count else None

    return eventually(all_started, lambda: f"{count} starts of attempt {attempt}:\n{job.describe()}", 150)


@pytest.mark.starts(in_place("crash", maxRestarts=1))
def test_a_crash_restarts_the_same_pods_on_fresh_keys_until_the_restarts_are_used_up(job):
    first = starts(job, 0, 2)
    pods = [first[rank][0] for rank in (0, 1)]
    exit_with(job, pods[1], 0, 3)
    second = starts(job, 1, 2)
    assert [second[rank][0] for rank in (0, 1)] == pods == job.workers()
    assert sorted(start[1] for start in second.values()) == [1, 2]
    status = job.wait(phase="Running", attempt=1, restarts=1, restartsByCause={"WorkerFailed": 1})
    assert {"rank": 1, "pod": pods[1], "exitCode": 3}.items() <= status["firstFailure"].items()
    assert job.condition("RestartsInPlace", status)["status"] == "True"

    exit_with(job, pods[0], 1, 5)
    status = job.wait(phase="Failed", attempt=1, restarts=1)
    assert "rank 0" in status["message"]
    job.wait_for_release()
    ended = {pod["metadata"]["name"]: pod["status"] for pod in job.children("Pod")}
    assert [ended[pod]["containerStatuses"][0]["state"]["terminated"]["exitCode"] for pod in pods] == [5, 143]


@pytest.mark.starts(in_place("spare", spares=1))
def test_a_spare_takes_rank_0_and_a_new_spare_is_made(job, namespace):
    job.wait(lambda status: status["inPlace"].get("spares") == 1, phase="Running")
    first, second, spare = job.workers()
    namespace.delete("Pod", first)
    started = starts(job, 1, 2)
    master = "spare-0-2.spare-workers"
    assert (started[0][0], *started[0][2:]) == (spare, "2", master, "0", "--rank=0")
    assert (started[1][0], *started[1][2:]) == (second, "2", master, "1", "--rank=1")
    status = job.wait(lambda status: status["inPlace"]["spares"] == 1, phase="Running", attempt=1, restarts=0)
    assert status["inPlace"]["moved"] == [{"ranks": "0", "pod": spare}]

    exit_with(job, spare, 1, 4)
    status = job.wait(phase="Running", attempt=2)
    assert (status["firstFailure"]["rank"], status["firstFailure"]["pod"]) == (0, spare)
    exit_with(job, spare, 2, 0)
    job.wait(phase="Succeeded", attempt=2, restartsByCause={"Disruption": 1, "WorkerFailed": 1})
    job.wait_for_release()


@pytest.mark.starts(in_place("elastic", minNodes=1))
def test_the_job_shrinks_and_grows_back_at_a_restart(job, namespace):
    lost, kept = (start[0] for _, start in sorted(starts(job, 0, 2).items()))
    namespace.delete("Pod", lost)
    assert starts(job, 1, 1)[0][::2] == (kept, "1", "0")
    status = job.wait(lambda status: status["inPlace"]["spares"] == 1, phase="Running", attempt=1)
    assert (status["ranks"]["expected"], status["inPlace"]["nodes"]) == (1, 1)
    new = next(pod for pod in job.workers() if pod not in (lost, kept))
    eventually(lambda: "attempt 1, as a pod" in namespace.logs(new, "rallypoint"), "the new pod to report")
    exit_with(job, kept, 1, 1)
    assert [start[::2] for _, start in sorted(starts(job, 2, 2).items())] == [
        (kept, "2", "0"),
        (new, "2", "1"),
    ]
    exit_with(job, kept, 2, 0)
    job.wait(phase="Succeeded", attempt=2)


@pytest.mark.real_controller("localqueues.kueue.x-k8s.io")
@pytest.mark.parametrize("crashes", [0, 1])
def test_a_queued_job_keeps_its_admission_through_a_crash_and_survives_an_eviction(with_queue, crashes):
    namespace = with_queue("default", cpu="1")

    def set_policy(policy):
        patch = json.dumps({"spec": {"stopPolicy": policy}})
        namespace.kubectl("patch", "localqueue", "default", "--type=merge", "-p", patch)

    namespace.apply(in_place("queued", spares=1))
    job = namespace.job("queued")
    job.wait(lambda status: status["inPlace"].get("spares") == 1, phase="Running")
    pods = job.workers()
    set_policy("Hold")
    if crashes:
        exit_with(job, pods[1], 0, 3)
        job.wait(phase="Running", attempt=1, restarts=1)
        assert job.workers() == pods

    set_policy("HoldAndDrain")
    job.wait(reason="Queued", restarts=crashes)
    eventually(lambda: not job.workers(), "the workers to give their room back")
    set_policy("None")
    attempt = job.wait(phase="Running", restarts=crashes)["attempt"]
    again = starts(job, attempt, 2)
    assert sorted(start[1] for start in again.values()) == [1, 2]
    exit_with(job, again[0][0], attempt, 0)
    job.wait(phase="Succeeded", attempt=attempt, restarts=crashes)


FAILS_THRICE = "join()\nraise SystemExit(int(os.environ['RALLYPOINT_ATTEMPT']) < 3)"


@pytest.mark.starts(djob("repeated", FAILS_THRICE, restartStrategy="InPlace"))
def test_repeated_failures_get_new_pods(job):
    status = job.wait(phase="Succeeded", attempt=3, restarts=3, restartsByCause={"WorkerFailed": 3})
    assert [pod.rsplit("-", 1)[0] for pod in job.workers()] == ["repeated-3-0"]
    assert len(status["inPlace"]["avoidedNodes"]) == 1
    (why,) = [event["message"] for event in job.events() if event["reason"] == "Recreating"]
    assert "3 attempts in a row failed" in why


@pytest.mark.full
@pytest.mark.starts(in_place("changed", nodes=1))
def test_a_changed_rule_reaches_the_coordinator(job, namespace):
    (pod,) = (start[0] for start in starts(job, 0, 1).values())
    job.change(failurePolicy={"rules": [{"action": "FailJob", "onExitCodes": [42]}]})
    eventually(lambda: "FailJob" in namespace.http("changed-store-0", 29411, "/restarts"), "the new rule")
    exit_with(job, pod, 0, 42)
    job.wait(phase="Failed", attempt=0, reason="FailurePolicy")


MOUNT = {"volumeMounts": [{"name": "broken", "mountPath": "/broken"}]}
# With this library in its way, no Python in the image starts.
WITHOUT_PYTHON = template(
    "",
    {"command": ["sh", "-c", "echo ran"], "env": [{"name": "LD_LIBRARY_PATH", "value": "/broken"}], **MOUNT},
    initContainers=[{"name": "i", "image": WORKER_IMAGE, "command": ["touch", "/broken/libm.so.6"], **MOUNT}],
    volumes=[{"name": "broken", "emptyDir": {}}],
)


@pytest.mark.full
@pytest.mark.starts(djob("no-python", restartStrategy="InPlace", template=WITHOUT_PYTHON))
def test_an_image_without_python_runs_unsupervised(job):
    status = job.wait(phase="Succeeded", restarts=0)
    assert job.condition("RestartsInPlace", status)["reason"] == "NoPython"
    assert job.logs() == ["ran\n"]
