"""submit, list, logs, restart, suspend, resume, retry, wait and doctor, as a user runs them."""

import json
import subprocess
import sys

import pytest
import yaml

from support.cluster import KUBECONFIG, SYSTEM_NAMESPACE, WORKER_IMAGE, Namespace, djob, eventually, template

TALKS = """
join()
attempt = os.environ["RALLYPOINT_ATTEMPT"]
print(f"attempt {attempt} rank {RANK} of {os.environ['WORLD_SIZE']}")
while not (os.path.exists("/tmp/proceed") or add("done", 0)):
    time.sleep(0.1)
add("done")
"""


@pytest.fixture
def follow(namespace, tmp_path, request):
    """Starts `logs -f`. Gives its process, and a function that waits for a line."""

    def start(*args):
        path = tmp_path / f"{len(args)}.log"
        argv = [sys.executable, "-m", "rallypoint", "logs", "-f", "--kubeconfig", KUBECONFIG]
        with path.open("w") as file:
            process = subprocess.Popen([*argv, "-n", namespace.name, *args], stdout=file, stderr=file)
        request.addfinalizer(lambda: (process.kill(), process.wait()))

        def lines_until(line):
            def so_far():
                ended, lines = process.poll() is not None, path.read_text().splitlines()
                assert line in lines or not ended, lines
                return lines if line in lines else None

            return eventually(so_far, lambda: f"{line!r} in {path.read_text()}", 90)

        return process, lines_until

    return start


def errors_in(log):
    return [line for line in log.splitlines() if " ERROR " in line or "Traceback" in line]


def test_doctor_finds_what_would_refuse_a_job(cli, new_namespace):
    healthy = json.loads(cli("doctor", "-o", "json"))["items"]
    assert {one["check"]: one["result"] for one in healthy} == dict.fromkeys(
        ["job", "operator", "webhook", "admission", "quota", "queue"], "ok"
    ), healthy
    strict = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    strict.kubectl("create", "quota", "team", "--hard=pods=5,requests.nvidia.com/gpu=16")
    eventually(lambda: strict.get("ResourceQuota", "team").get("status"), "the quota's status")
    said = cli("doctor", "--nodes", "4", "--gpus", "8", where=strict, code=1)
    assert "violates PodSecurity" in said and "--run-as" in said
    assert "needs 32 of requests.nvidia.com/gpu, and quota team allows 16" in said
    assert "problem" not in cli("doctor", "--nodes", "2", "--gpus", "8", "--run-as", "1000", where=strict)
    assert not strict.list("Pod")
    assert "not found" in cli("doctor", where=Namespace("no-such-namespace"), code=1)


@pytest.mark.starts(djob("talk", TALKS, nodes=2, maxRestarts=0))
def test_logs_follow_a_restart_that_is_not_counted(job, cli, follow, namespace):
    process, lines_until = follow("talk")
    cli("wait", "talk", "--for", "running")
    for rank in 0, 1:
        lines_until(f"[rank {rank}] attempt 0 rank {rank} of 2")
    assert cli("logs", "talk", "--rank", "1") == "[rank 1] joined\n[rank 1] attempt 0 rank 1 of 2\n"
    assert "no rank 2" in cli("logs", "talk", "--rank", "2", code=1)
    assert "timed out after 0.1 s: Running" in cli("wait", "talk", "--timeout", "0.1s", code=1)
    assert "has not failed" in cli("retry", "talk", code=1)
    assert cli("restart", "talk") == "distributedjob.rallypoint.dev/talk restarted\n"
    status = job.wait(phase="Running", attempt=1, restarts=0)
    assert not status.keys() & {"firstFailure", "history", "restartsByCause"}
    rows = [line.split()[:4] for line in cli("list").splitlines()]
    assert rows[0] == ["NAME", "PHASE", "RANKS", "RESTARTS"] and ["talk", "Running", "2/2", "0"] in rows
    assert [namespace.name, "talk"] in [line.split()[:2] for line in cli("list", "-A").splitlines()]
    assert "RESTARTS" in namespace.kubectl("get", "djob").stdout
    assert not errors_in(namespace.logs("talk-store-0", "shard"))

    job.proceed(job.workers(attempt=1)[0])
    cli("wait", "talk")
    assert process.wait(60) == 0
    said = [line for line in lines_until("[rank 0] attempt 1 rank 0 of 2") if "] attempt" in line]
    assert sorted(said) == [f"[rank {r}] attempt {a} rank {r} of 2" for r in (0, 1) for a in (0, 1)]
    refusal = namespace.kubectl(
        "patch", "djob/talk", "--type=merge", "-p", "spec: {restartToken: x}", check=False
    )
    assert "has succeeded" in refusal.stderr
    system = Namespace(SYSTEM_NAMESPACE)
    operators = system.kubectl("logs", "-l", "app.kubernetes.io/component=operator", "--tail=-1").stdout
    assert not [line for line in errors_in(operators) if namespace.name in line]


@pytest.mark.starts(djob("spare", TALKS, nodes=1, spares=1, restartStrategy="InPlace", maxRestarts=0))
def test_logs_follow_a_rank_to_its_spare_and_such_a_job_restarts(job, cli, follow, namespace):
    job.wait(lambda status: status["inPlace"].get("spares") == 1, phase="Running")
    _, lines_until = follow("spare", "--rank", "0")
    lines_until("[rank 0] attempt 0 rank 0 of 1")
    first, spare = job.workers()
    namespace.delete("Pod", first)
    lines_until("[rank 0] attempt 1 rank 0 of 1")
    before = job.wait(phase="Running", attempt=1)
    assert "[rank 0] attempt 1 rank 0 of 1\n" in cli("logs", "spare", "--rank", "0", "--tail", "1")
    assert not errors_in(namespace.logs(spare, "rallypoint") + namespace.logs("spare-store-0", "shard"))
    cli("restart", "spare")
    after = job.wait(lambda status: status["attempt"] > 1, phase="Running", restarts=0)
    assert [after[field] for field in ("restartsByCause", "firstFailure")] == [
        before[field] for field in ("restartsByCause", "firstFailure")
    ]
    lines_until(f"[rank 0] attempt {after['attempt']} rank 0 of 1")
    namespace.delete("DistributedJob", "spare")


def test_a_failed_job_is_edited_and_retried_with_its_history(cli, namespace):
    program = ["python", "-c", "import os; print('size', os.environ['SIZE']); exit(int(os.environ['SIZE']))"]
    submit = ["submit", "--name", "grow", "--image", WORKER_IMAGE, "--max-restarts", "0"]
    assert cli(*submit, "--env", "SIZE=3", "--", *program) == "distributedjob.rallypoint.dev/grow created\n"
    assert "already exists" in cli(*submit, "--", *program, code=1)
    assert "the job has failed" in cli("wait", "grow", code=1)
    assert cli("logs", "grow") == "[rank 0] size 3\n"
    assert "Use `retry`" in cli("resume", "grow", code=1)
    job = namespace.job("grow")
    job.change(
        **yaml.safe_load(cli(*submit, "--env", "SIZE=0", "--nodes=2", "--dry-run", "--", *program))["spec"]
    )
    cli("retry", "grow")
    cli("wait", "grow")
    assert cli("logs", "grow") == "[rank 0] size 0\n[rank 1] size 0\n"
    status = yaml.safe_load(cli("status", "grow", "-o", "yaml"))
    assert (status["attempt"], [one["attempt"] for one in status["history"]]) == (1, [0])


@pytest.mark.starts(djob("nap", TALKS))
def test_a_suspended_job_is_resumed_with_another_size_and_store(job, cli, namespace):
    job.wait(phase="Running")
    patch = ["patch", "djob/nap", "--type=merge", "-p", "spec: {nodes: 2, store: {shards: 2}}"]
    assert "unless the job's phase is Suspended or Failed" in namespace.kubectl(*patch, check=False).stderr
    cli("suspend", "nap")
    namespace.kubectl(*patch)
    cli("resume", "nap")
    assert job.wait(phase="Running", shards=2, timeout=80)["ranks"]["joined"] == 2
    assert len(job.shard_uids()) == 2
    namespace.delete("DistributedJob", "nap")


def injected_job():
    pod = template("print('index', os.environ['JOB_COMPLETION_INDEX']); pause()", restartPolicy="Never")
    pod["spec"]["containers"][0]["env"] = [{"name": "ATTEMPT", "value": "0"}]
    pod["metadata"] = {"labels": {"rallypoint.dev/inject": "true"}}
    spec = {"completionMode": "Indexed", "completions": 1, "template": pod}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "own"}, "spec": spec}


@pytest.mark.starts(injected_job())
def test_an_injected_job_is_listed_read_and_suspended(cli, follow, namespace):
    _, lines_until = follow("job/own")
    lines_until("[worker-0] index 0")
    assert "job/own" in cli("list", "-o", "name").split()
    assert "use --node" in cli("logs", "job/own", "--rank", "0", code=1)
    assert "its controller's" in cli("restart", "job/own", code=1)
    assert cli("suspend", "job/own") == "job/own suspended\n"
    assert namespace.get("Job", "own")["spec"]["suspend"]


def test_an_injected_job_that_was_made_suspended_is_waited_for_and_resumed(cli, namespace):
    job = injected_job()
    job["metadata"]["name"], job["spec"]["suspend"] = "queued", True
    namespace.apply(job)
    assert "timed out after 1 s: Suspended" in cli("wait", "job/queued", "--timeout", "1s", code=1)
    assert "suspended or queued" in cli("status", "job/queued", code=1)
    assert cli("suspend", "job/queued") == "job/queued suspended\n"
    assert cli("resume", "job/queued") == "job/queued resumed\n"
    assert not namespace.get("Job", "queued")["spec"]["suspend"]
    assert "no status" in cli("resume", "job/absent", code=1)
    namespace.delete("Job", "queued")


def test_an_injected_job_that_names_a_queue_is_left_to_kueue(cli, namespace):
    job = injected_job()
    job["metadata"] = {"name": "held", "labels": {"kueue.x-k8s.io/queue-name": "team"}}
    job["spec"]["suspend"] = True
    namespace.apply(job)
    for verb in "suspend", "resume":
        assert "spec.active" in cli(verb, "job/held", code=1)
    assert namespace.get("Job", "held")["spec"]["suspend"]
    namespace.delete("Job", "held")
