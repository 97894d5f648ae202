"""The one loop with each policy, when the API server conflicts, fails or loses an object mid-pass."""

import asyncio
import json
import threading
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from rallypoint_operator import names
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.control import events, reconciler, retries
from rallypoint_operator.control.api import Api, ApiError
from rallypoint_operator.control.cluster import MIRRORED_KINDS, Cluster
from rallypoint_operator.control.injected import InjectionController
from rallypoint_operator.control.jobs import JobController
from rallypoint_operator.control.login import operator_login
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.injection.placement import LEADER_WORKER_SET, place
from support.admissions import indexed_pod, owned_pod
from support.api_server import ApiServer
from support.processes import free_port, wait_until
from support.specs import document

REAL_PATIENCE = events.PATIENCE_SECONDS


class Bench:
    """An operator whose watch events and passes come only when the test says so."""

    def __init__(self, server, folder, runner):
        self.server, self.run, self.stack = server, runner.run, AsyncExitStack()
        self.api = Api(self.run(self.stack.enter_async_context(operator_login(server.kubeconfig(folder)))))
        self.http = self.run(self._session())
        self.restart()

    async def _session(self):
        return await self.stack.enter_async_context(aiohttp.ClientSession())

    def restart(self):
        self.loops, self.seen, self.metrics = {}, 0, JobMetrics()
        self.cluster = Cluster(self.api, self.http, Installation("image"), loops=self)
        self.jobs = JobController(self.cluster, self.metrics)
        self.injected = InjectionController(self.cluster, self.metrics)

    def start(self, key, name, one_pass):
        self.loops[key] = one_pass

    def wake(self, key):
        pass

    def watch(self):
        news, self.seen = json.loads(json.dumps(self.server.history[self.seen :])), len(self.server.history)
        for body, deleted in ((one["object"], one["type"] == "DELETED") for one in news):
            if body["kind"] in MIRRORED_KINDS and names.GANG_LABEL in body["metadata"].get("labels", {}):
                self.cluster.mirror.note(body, deleted)
            handlers = {
                names.KIND: self.jobs.notice,
                "Pod": self.injected.notice_pod,
                "ConfigMap": self.injected.notice_record,
            }
            if body["kind"] in handlers:
                handlers[body["kind"]](body, deleted)

    def one_pass(self):
        for key, one_pass in list(self.loops.items()):
            if self.run(one_pass()) is None:
                del self.loops[key]

    def settle(self):
        for _ in range(4):
            self.watch()
            self.one_pass()

    def writes(self):
        made, self.server.requests = self.server.requests, []
        return [request for request in made if request[0] != "GET"]

    def before(self, request, action):
        """Does `action` once, right before that request. A code that it returns fails the request."""
        pending = [action]
        self.server.intercept = lambda *made: pending.pop()() if made == request and pending else None

    def exposition(self):
        registry = CollectorRegistry()
        registry.register(self.metrics)
        return generate_latest(registry).decode()


class OwnJob:
    holder, write = names.KIND, ("PUT", names.KIND)

    def __init__(self, server):
        self.server = server
        self.gang_id = server.put(document("train", nodes=1))["metadata"]["uid"]

    def status(self):
        return self.server.all(names.KIND)[0].get("status", {})

    def suspend(self):
        [job] = self.server.all(names.KIND)
        job["spec"]["suspend"], job["metadata"]["generation"] = True, 2
        self.server.put(job)

    def delete(self):
        self.server.remove(names.KIND, "train")


class InjectedJob:
    holder, write = "ConfigMap", ("PATCH", "ConfigMap")

    def __init__(self, server):
        self.server = server
        spec = {"completionMode": "Indexed", "completions": 1}
        server.put({"kind": "Job", "metadata": {"name": "train", "uid": "uid-1"}, "spec": spec})
        self.gang_id = admit(server, indexed_pod(name="train-0"))

    def status(self):
        return json.loads(self.server.all("ConfigMap")[0]["data"]["status.json"])

    def suspend(self):
        [job] = self.server.all("Job")
        self.server.put(job | {"spec": job["spec"] | {"suspend": True}})
        self.server.remove("Pod", "train-0")

    def delete(self):
        self.server.remove("Job", "train")
        self.server.remove("ConfigMap", self.server.all("ConfigMap")[0]["metadata"]["name"])


def admit(server, pod):
    gang = place(pod).owner.gang("ml")
    pod["metadata"]["labels"] |= gang.labels(names.WORKER)
    pod["metadata"]["annotations"][names.NODE_ANNOTATION] = "worker-0"
    server.put(pod)
    return gang.id


def run_pod(server, name, labels, owner=None):
    """Starts a pod, as its controller and a kubelet would."""
    pod = next((one for one in server.all("Pod") if one["metadata"]["name"] == name), None) or {
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [{"uid": owner, "controller": True}]},
        "spec": {"containers": [{"name": "main"}]},
    }
    now = timestamp(time.time())
    pod["spec"]["nodeName"] = "node"
    pod["status"] = {
        "phase": "Running",
        "podIP": "127.0.0.1",
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
        "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": now}}}],
    }
    return server.put(pod)


def run_shard(server):
    metadata = server.all("StatefulSet")[0]["metadata"]
    return run_pod(server, f"{metadata['name']}-0", metadata["labels"], metadata["uid"])


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(reconciler, "write_interval", lambda *_: 0)
    monkeypatch.setattr(events, "FIRST_RETRY_SECONDS", 0)
    monkeypatch.setattr(events, "PATIENCE_SECONDS", 60)  # the loop runs only within a pass
    monkeypatch.setattr(retries, "FIRST_RETRY_SECONDS", 0)
    monkeypatch.setattr(names, "SHARD_METRICS_PORT", free_port())
    with ApiServer() as server, asyncio.Runner() as runner:
        bench = Bench(server, tmp_path, runner)
        yield bench
        runner.run(bench.stack.aclose())


@pytest.fixture(params=[OwnJob, InjectedJob])
def gang(request, bench):
    """One that has its store, and has settled."""
    gang = request.param(bench.server)
    bench.settle()
    assert len(bench.server.all("StatefulSet")) == 1
    bench.writes()
    return gang


def test_a_settled_gang_costs_no_writes_and_a_new_operator_repeats_none(bench, gang):
    bench.settle()
    bench.restart()
    bench.settle()
    assert bench.writes() == []


def test_a_conflict_keeps_the_other_write_and_nothing_is_done_on_the_overtaken_plan(bench, gang):
    before = gang.status()
    gang.suspend()
    bench.watch()
    bench.before(gang.write, lambda: bench.server.put(bench.server.all(gang.holder)[0]) and None)
    bench.one_pass()
    assert [one for one in bench.writes() if one[1] != "Event"] == [(*gang.write, 409)]
    assert gang.status() == before
    bench.one_pass()  # with no word from a watch
    assert (gang.status()["phase"], bench.server.all("StatefulSet")) == ("Suspended", [])


def test_a_gang_that_is_deleted_mid_pass_gets_nothing_more_and_leaves_no_loop_or_series(bench, gang):
    run_shard(bench.server)
    bench.watch()
    bench.before(gang.write, gang.delete)
    bench.one_pass()
    assert bench.writes() == [(*gang.write, 404)]
    for pod in bench.server.all("Pod"):
        bench.server.remove("Pod", pod["metadata"]["name"])
    bench.settle()
    assert "POST" not in [method for method, *_ in bench.writes()]
    assert (bench.loops, "train" in bench.exposition()) == ({}, False)


@pytest.mark.parametrize("kind", [OwnJob, InjectedJob])
def test_a_failure_of_any_one_request_only_delays_the_start(bench, kind):
    def outcome(failing=None):
        server, count = bench.server, iter(range(1000))
        server.objects, server.history, server.requests = {}, [], []
        server.intercept = lambda *_: 500 if next(count) == failing else None
        bench.restart()
        gang = kind(server)
        for _ in range(4):
            bench.watch()
            try:
                bench.one_pass()
            except ApiError as error:
                assert error.code == 500
        kinds = sorted(kind for kind, _ in server.objects if kind != "Event")
        return kinds, gang.status()["attempt"], gang.status()["reason"]

    undisturbed = outcome()
    for failing in range(len(bench.server.requests)):
        assert outcome(failing) == undisturbed, failing


@pytest.mark.parametrize("code", [403, 500])
def test_an_event_that_fails_holds_nothing_up_and_is_posted_later(bench, code):
    job = OwnJob(bench.server)
    bench.settle()
    bench.server.intercept = lambda method, kind: code if kind == "Event" else None
    job.suspend()
    bench.settle()
    assert (job.status()["phase"], bench.server.all("StatefulSet")) == ("Suspended", [])
    bench.server.intercept = lambda *_: None
    bench.settle()
    assert [event["reason"] for event in bench.server.all("Event")] == ["Suspended"]


def test_an_event_that_hangs_holds_nothing_up(bench, monkeypatch):
    monkeypatch.setattr(events, "PATIENCE_SECONDS", REAL_PATIENCE)
    job, let_go = OwnJob(bench.server), threading.Event()
    bench.settle()
    bench.server.intercept = lambda method, kind: kind == "Event" and not let_go.wait(20) and 504
    job.suspend()
    bench.settle()
    assert job.status()["phase"] == "Suspended"
    assert not [request for request in bench.server.requests if request[1] == "Event"]
    let_go.set()
    wait_until(lambda: bench.server.all("Event"), "the Event")


def test_a_refused_status_is_told_in_an_event(bench):
    InjectedJob(bench.server)
    bench.server.intercept = lambda *request: 403 if request == ("POST", "ConfigMap") else None
    bench.settle()
    assert [event["reason"] for event in bench.server.all("Event")] == ["Rejected"]


@pytest.mark.parametrize(
    ("key", "edit"),
    [
        ("status.json", "[1"),
        ("status.json", '{"phase": "Succeeded"}'),
        ("status.json", {"phase": "Succeeded", "phaseTime": "yesterday"}),
        ("status.json", {"phase": "Succeeded", "restartsByCause": {"PodLost": "many"}}),
        ("status.json", {"restartsByCause": {"PodLost": 10**400}}),
        ("status.json", {"phase": "Resting"}),
        ("status.json", {"timeline": [{}]}),
        ("owner.json", "{}"),
        ("owner.json", {"name": 7}),
    ],
)
def test_a_record_that_was_edited_by_hand_is_written_afresh_and_harms_nothing(bench, key, edit):
    job = InjectedJob(bench.server)
    bench.settle()
    [record], shards = bench.server.all("ConfigMap"), bench.server.all("StatefulSet")
    text = edit if isinstance(edit, str) else json.dumps(json.loads(record["data"][key]) | edit)
    bench.server.put(record | {"data": record["data"] | {key: text}})
    for _ in range(2):
        bench.settle()
        assert 'phase="Pending"' in bench.exposition()
        assert "restartsByCause" not in job.status()
        assert bench.server.all("ConfigMap")[0]["data"]["owner.json"] == record["data"]["owner.json"]
        assert bench.server.all("StatefulSet") == shards
        bench.restart()


def test_one_jobs_edited_status_costs_no_other_its_series():
    metrics = JobMetrics()
    metrics.record("ml", "edited", {"phase": "Running", "phaseTime": timestamp(1), "timeline": [{}]})
    metrics.record("ml", "other", {"phase": "Running", "phaseTime": timestamp(1)})
    jobs = {sample.labels["rallypoint_dev_job"] for family in metrics.collect() for sample in family.samples}
    assert jobs == {"other"}


def group_zero(server):
    spec = {"replicas": 1, "leaderWorkerTemplate": {"size": 1}}
    server.put({"kind": LEADER_WORKER_SET[1], "metadata": {"name": "serve"}, "spec": spec})
    labels = {"leaderworkerset.sigs.k8s.io/name": "serve", "leaderworkerset.sigs.k8s.io/worker-index": "0"}
    admit(server, owned_pod("apps/v1", "StatefulSet", "serve", labels=labels, name="serve-0"))


def test_a_groups_password_has_no_owner_that_outlives_the_group(bench):
    server = bench.server
    group_zero(server)
    bench.settle()
    [secret], [group_set] = server.all("Secret"), server.all("LeaderWorkerSet")
    server.put(group_set | {"spec": group_set["spec"] | {"replicas": 0}})
    server.remove("Pod", "serve-0")
    bench.settle()
    assert [owner["kind"] for owner in secret["metadata"]["ownerReferences"]] == ["ConfigMap"]
    assert (server.all("ConfigMap"), server.all("StatefulSet"), bench.loops) == ([], [], {})


def test_a_group_whose_password_was_collected_gets_a_new_one_and_shards_that_know_it(bench):
    server = bench.server
    group_zero(server)
    bench.settle()
    run_shard(server)
    [secret], [shards], pod = server.all("Secret"), server.all("StatefulSet"), server.all("Pod")[0]
    waiting = {"name": "main", "state": {"waiting": {"reason": "CreateContainerConfigError"}}}
    server.put(pod | {"spec": pod["spec"] | {"nodeName": "node"}, "status": {"containerStatuses": [waiting]}})
    bench.settle()
    assert server.all("StatefulSet") == [shards], "its password is there, so the pod lacks something else"
    server.remove("Secret", secret["metadata"]["name"])
    bench.settle()
    assert len(server.all("Secret")) == 1
    assert server.all("StatefulSet")[0]["metadata"]["uid"] != shards["metadata"]["uid"]


def serve_documents(bench, documents, status=200):
    async def serve():
        async def answer(request):
            return (
                web.Response(text=documents[request.path], status=status)
                if request.path in documents
                else web.Response(status=404)
            )

        app = web.Application()
        app.router.add_get("/{name}", answer)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", names.SHARD_METRICS_PORT).start()
        bench.stack.push_async_callback(runner.cleanup)

    bench.run(serve())


def run_worker(server, gang):
    labels = {
        names.GANG_LABEL: gang.gang_id,
        names.COMPONENT_LABEL: names.WORKER,
        names.ROLE_LABEL: names.WORKER,
        "batch.kubernetes.io/job-completion-index": "0",
    }
    return run_pod(server, "train-0", labels)


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("/roster", '{"version": 2}', "has message version 2, and its reader only version 1"),
        ("/roster", '{"attempt": 0, "joins": 7}', "is unreadable"),
        ("/status", "<html>", "is unreadable"),
    ],
)
def test_a_shards_unreadable_answer_is_logged_once_and_said_in_the_status(
    bench, gang, caplog, path, text, words
):
    documents = {path: text}
    serve_documents(bench, documents)
    run_shard(bench.server)
    run_worker(bench.server, gang)
    bench.settle()
    assert words in gang.status()["message"]
    assert gang.status()["phase"] == "Rendezvous"
    assert "missing" not in gang.status(), "no rank may be blamed on a roster that was not read"
    assert sum(words in line for line in caplog.messages) == 1
    documents["/status"] = '{"backlog": 1, "attempt": 0, "lost": false, "later": 1}'
    bench.settle()
    assert (words in gang.status()["message"]) == (path == "/roster")


def test_the_budget_that_an_earlier_release_made_stays(bench, gang):
    metadata = bench.server.all("NetworkPolicy")[0]["metadata"] | {"uid": "old"}
    bench.server.put({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"maxUnavailable": 0}})
    bench.restart()
    bench.settle()
    assert bench.writes() == []


def test_a_shard_that_is_not_ready_is_asked_why(bench, gang):
    serve_documents(bench, {"/readyz": "No space left on device\n"}, status=503)
    shard = run_shard(bench.server)
    shard["status"]["conditions"] = []
    shard["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] = timestamp(time.time() - 60)
    bench.server.put(shard)
    bench.settle()
    assert "runs, but is not ready: No space left on device" in gang.status()["message"]


def test_a_loss_that_idle_sidecars_mend_between_two_passes_is_told_once(bench):
    job, documents = InjectedJob(bench.server), {}
    serve_documents(bench, documents)
    bench.settle()
    run_shard(bench.server)
    for generation, told in (0, []), (1, ["StoreLost"]), (1, ["StoreLost"]):
        status = {"backlog": 1, "attempt": generation, "lost": False, "data_lost": False}
        documents["/status"] = json.dumps(status)
        bench.settle()
        assert [event["reason"] for event in bench.server.all("Event")] == told
    assert "Renewed" in [condition["reason"] for condition in job.status()["conditions"]]


def test_later_attempts_name_the_default_queue_that_took_the_first_until_the_job_is_resumed(bench):
    OwnJob(bench.server)

    def next_queue(**change):
        [job] = bench.server.all(names.KIND)
        job["metadata"]["generation"] += 1
        bench.server.put(job | {"spec": job["spec"] | change})
        bench.settle()
        bench.settle()
        return [one["metadata"]["labels"].get(names.QUEUE_LABEL) for one in bench.server.all("Job")]

    assert next_queue(restartToken="a") == [None]
    [first] = bench.server.all("Job")
    first["metadata"]["labels"][names.QUEUE_LABEL] = "default"
    bench.server.put(first)
    bench.settle()
    bench.restart()
    assert next_queue(restartToken="b") == ["default"]
    assert bench.server.all("Job")[0]["metadata"]["name"] != first["metadata"]["name"]
    assert next_queue(suspend=True) == []
    assert next_queue(suspend=False) == [None]
