"""A real cluster as the tests see it, and the jobs that they run on it.

RALLYPOINT_TEST_KUBECONFIG names the cluster. It must have the chart installed as release `rallypoint` in
`rallypoint-system`. Unless it is the test cluster, RALLYPOINT_TEST_WORKER_IMAGE must name an image that was
built from tests/cluster/worker.Dockerfile on a base with PyTorch.
"""

import functools
import json
import os
import secrets
import subprocess
import sysconfig
import time
from pathlib import Path

import psutil
import yaml
from kubernetes import client, config
from prometheus_client.parser import text_string_to_metric_families

from rallypoint_operator.control.api import RESOURCES

ROOT = Path(__file__).parents[2]
KUBECONFIG = os.environ.get("RALLYPOINT_TEST_KUBECONFIG")
ON_TEST_CLUSTER = "RALLYPOINT_TEST_WORKER_IMAGE" not in os.environ
WORKER_IMAGE = os.environ.get("RALLYPOINT_TEST_WORKER_IMAGE", "localhost/rallypoint-test-worker:dev")
SYSTEM_NAMESPACE = "rallypoint-system"
RANK_LIBRARY = (ROOT / "tests/cluster/programs/rank.py").read_text()


def run(*argv, stdin=None, check=True):
    done = subprocess.run(list(map(str, argv)), input=stdin, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0 or not check, f"{argv} failed:\n{done.stdout}{done.stderr}"
    return done


def helm(*args, check=True):
    return run("helm", "--kubeconfig", KUBECONFIG, *args, check=check)


@functools.cache
def _client():
    configuration = client.Configuration()
    config.load_kube_config(KUBECONFIG, client_configuration=configuration)
    return client.ApiClient(configuration)


def request(method, path, body=None, **query):
    """The status and the text of an API call. Polling with kubectl would cost far more CPU."""
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    _, url, headers, _, _ = _client().param_serialize(
        method, path, None, list(query.items()), {"Content-Type": content_type}, auth_settings=["BearerToken"]
    )
    response = _client().call_api(method, url, headers, body, _request_timeout=60)
    return response.status, response.read().decode(errors="replace")


def eventually(condition, what, timeout=270):
    """The first true result of `condition`. `what` may be a function, which is called on a timeout."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what}"
        time.sleep(0.25)
    return result


class Namespace:
    def __init__(self, name):
        self.name = name

    @classmethod
    def create(cls, prefix, labels=None):
        name = f"{prefix}-{secrets.token_hex(3)}"
        status, text = request(
            "POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}}
        )
        assert status == 201, text
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        eventually(lambda: request("GET", account)[0] == 200, "the default service account")
        return cls(name)

    def remove(self):
        request("DELETE", f"/api/v1/namespaces/{self.name}")

    def kubectl(self, *args, stdin=None, check=True):
        return run("kubectl", "--kubeconfig", KUBECONFIG, "-n", self.name, *args, stdin=stdin, check=check)

    def last_exec(self, pod, container, *command):
        """One that may end the container, and be killed with it before it has exited."""
        done = self.kubectl("exec", pod, "-c", container, "--", *command, check=False)
        assert done.returncode in (0, 137), done

    def apply(self, *objects):
        self.kubectl(
            "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def call(self, method, kind, name="", body=None, subresource="", **query):
        status, text = request(method, RESOURCES[kind].path(self.name, name) + subresource, body, **query)
        assert status < 300 or status == 404, text
        return json.loads(text) if status < 300 else None

    def get(self, kind, name):
        """The object, or None. `kind` is one that the operator knows; use kubectl for others."""
        return self.call("GET", kind, name)

    def patch(self, kind, name, patch):
        assert self.call("PATCH", kind, name, patch)

    def delete(self, kind, name):
        assert self.call("DELETE", kind, name, {"propagationPolicy": "Background"})

    def list(self, kind, **labels):
        """Labels are Rallypoint's, without their prefix: list("Pod", job="x", component="worker")."""
        selector = ",".join(f"rallypoint.dev/{key}={value}" for key, value in labels.items())
        return self.call("GET", kind, labelSelector=selector)["items"]

    def logs(self, pod, container="main"):
        status, text = request("GET", f"{RESOURCES['Pod'].path(self.name, pod)}/log", container=container)
        return text if status == 200 else ""

    def http(self, pod, port, path):
        """The body that a pod serves, through the API server's proxy."""
        status, text = request("GET", f"{RESOURCES['Pod'].path(self.name, pod)}:{port}/proxy{path}")
        assert status == 200, text
        return text

    def metric(self, pod, port, name):
        families = text_string_to_metric_families(self.http(pod, port, "/metrics"))
        (value,) = [one.value for family in families for one in family.samples if one.name == name]
        return value

    def job(self, name):
        return Job(self, name)


def operator_pods():
    pods = Namespace(SYSTEM_NAMESPACE).call(
        "GET", "Pod", labelSelector="app.kubernetes.io/component=operator"
    )
    return [pod["metadata"]["name"] for pod in pods["items"] if "deletionTimestamp" not in pod["metadata"]]


def operator_process(pod):
    """The test cluster's containers are processes of this machine."""
    status = Namespace(SYSTEM_NAMESPACE).get("Pod", pod)["status"]
    container = status["containerStatuses"][0]["containerID"].rpartition("/")[2]
    (found,) = [
        one.pid
        for one in psutil.process_iter(["cmdline"])
        if "operator" in (one.info["cmdline"] or ())
        and container in Path(f"/proc/{one.pid}/cgroup").read_text()
    ]
    return found


def active_operator():
    lease = Namespace(SYSTEM_NAMESPACE).get("Lease", "rallypoint-operator")
    return lease["spec"]["holderIdentity"].partition("_")[0]


class Job:
    """A DistributedJob in the cluster."""

    def __init__(self, namespace, name):
        self.namespace, self.name = namespace, name

    def status(self):
        return (self.namespace.get("DistributedJob", self.name) or {}).get("status", {})

    def wait(self, condition=lambda status: True, timeout=270, **fields):
        """The status, once it has these fields and meets the condition. Fails early if the job finishes."""

        def matching():
            status = self.status()
            if status and fields.items() <= status.items() and condition(status):
                return status
            assert status.get("phase") not in ("Succeeded", "Failed"), f"wanted {fields}:\n{self.describe()}"
            return None

        return eventually(matching, lambda: f"{fields}:\n{self.describe()}", timeout)

    def condition(self, kind, status=None):
        conditions = (status or self.status()).get("conditions", ())
        return next((one for one in conditions if one["type"] == kind), {})

    def change(self, **spec):
        self.namespace.patch("DistributedJob", self.name, {"spec": spec})

    def children(self, kind, **labels):
        return self.namespace.list(kind, job=self.name, **labels)

    def workers(self, **labels):
        """The names of its worker pods, by role and index."""
        return sorted(pod["metadata"]["name"] for pod in self.children("Pod", component="worker", **labels))

    def shard_uids(self):
        return sorted(pod["metadata"]["uid"] for pod in self.children("Pod", component="shard"))

    def logs(self, container="main", **labels):
        return [self.namespace.logs(pod, container) for pod in self.workers(**labels)]

    def wait_for_logs(self, text, pods, container="main", **labels):
        def logs():
            found = self.logs(container, **labels)
            return found if sum(text in log for log in found) >= pods else None

        return eventually(logs, lambda: f"{text!r} in {pods} logs:\n{self.describe()}")

    def proceed(self, *pods, container="main"):
        """Ends the `pause()` of these workers, or of all."""
        for pod in pods or self.workers():
            self.namespace.last_exec(pod, container, "touch", "/tmp/proceed")

    def wait_for_release(self, workers_too=False):
        def released():
            return not (self.children("StatefulSet") or self.shard_uids() or (workers_too and self.workers()))

        eventually(released, lambda: f"the shards to go:\n{self.describe()}")

    def events(self):
        return self.namespace.call("GET", "Event", fieldSelector=f"involvedObject.name={self.name}")["items"]

    def describe(self):
        selector = f"rallypoint.dev/job={self.name}"
        objects = self.namespace.kubectl("get", "jobs,sts,pods", "-l", selector, check=False).stdout
        logs = self.namespace.kubectl(
            "logs", "-l", selector, "--all-containers", "--prefix", check=False
        ).stdout
        return f"{yaml.dump(self.status(), width=200)}{objects}{logs}"


def template(program, container=None, **pod):
    """Runs `program` in Python, after tests/cluster/programs/rank.py."""
    attempt = {"fieldRef": {"fieldPath": "metadata.labels['rallypoint.dev/attempt']"}}
    main = {"name": "main", "image": WORKER_IMAGE, "command": ["python", "-c", f"{RANK_LIBRARY}\n{program}"]}
    main |= container or {}
    main["env"] = [*main.get("env", ()), {"name": "ATTEMPT", "valueFrom": attempt}]
    return {"spec": {"terminationGracePeriodSeconds": 2, "containers": [main], **pod}}


def djob(name, program=None, labels=None, **spec):
    """A DistributedJob of one node, unless `spec` says otherwise."""
    if "roles" not in spec:
        spec = {"nodes": 1, "template": template(program)} | spec
    metadata = {"name": name, "labels": labels or {}}
    return {
        "apiVersion": "rallypoint.dev/v1alpha1",
        "kind": "DistributedJob",
        "metadata": metadata,
        "spec": spec,
    }


def with_torch(pod_template):
    """Puts the first container on the tests' worker image, with PyTorch."""
    pod = pod_template["spec"]
    main = pod["containers"][0]
    main["image"] = WORKER_IMAGE
    if ON_TEST_CLUSTER:
        main.setdefault("volumeMounts", []).append(
            {"name": "torch", "mountPath": "/opt/torch", "readOnly": True}
        )
        pod.setdefault("volumes", []).append(
            {"name": "torch", "hostPath": {"path": sysconfig.get_path("purelib")}}
        )
    return pod_template


def example(name):
    """The objects of a file in manifests/examples, on the tests' worker image. The job is the last."""
    objects = list(yaml.safe_load_all((ROOT / f"manifests/examples/{name}.yaml").read_text()))
    spec = objects[-1]["spec"]
    for role in spec.get("roles", [spec]):
        with_torch(role["template"])
    return objects
