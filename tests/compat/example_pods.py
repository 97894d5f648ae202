"""The pods of each injection example, as they reach the webhook. Needs no cluster."""

import copy
import json
from types import SimpleNamespace
from unittest import mock

from support import controllers
from support.injected import example, from_field

_INDEX = "batch.kubernetes.io/job-completion-index"


def pods_of(name):
    namespace = _Namespace()
    if name in ("job", "statefulset"):
        namespace.apply(*example(name))
    else:
        # The pods keep the example's own command.
        with mock.patch.object(controllers, "running", lambda template, _: template):
            getattr(controllers, name)(namespace, None)
    return namespace.pods


class _Namespace:
    """Takes what `controllers` creates, and makes pods as the Job and StatefulSet controllers do."""

    name = "team"

    def __init__(self):
        self.pods = []

    def kubectl(self, *_, stdin):
        return SimpleNamespace(stdout=json.dumps(_stored(json.loads(stdin))))

    def apply(self, *bodies):
        for body in map(_stored, bodies):
            make = {"Job": _job_pods, "StatefulSet": _stateful_pods, "Pod": lambda pod: [pod]}
            self.pods += make.get(body["kind"], lambda _: [])(body)

    def get(self, _kind, name):
        return _stored(next(pod for pod in self.pods if pod["metadata"].get("name") == name))


def _stored(body):
    metadata = body["metadata"]
    return body | {"metadata": metadata | {"uid": f"uid-{body['kind']}-{metadata['name']}".lower()}}


def _pod(owner, labels, **metadata):
    template = copy.deepcopy(owner["spec"]["template"])
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    metadata = template["metadata"] | metadata | {"ownerReferences": [reference]}
    metadata["labels"] |= labels
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _job_pods(job):
    name = job["metadata"]["name"]
    for index in range(job["spec"]["completions"]):
        labels = {"batch.kubernetes.io/job-name": name, _INDEX: str(index)}
        pod = _pod(job, labels, generateName=f"{name}-{index}-")
        pod["metadata"].setdefault("annotations", {})[_INDEX] = str(index)
        pod["spec"]["hostname"] = f"{name}-{index}"
        variable = from_field("JOB_COMPLETION_INDEX", f"metadata.labels['{_INDEX}']")
        pod["spec"]["containers"][0].setdefault("env", []).append(variable)
        yield pod


def _stateful_pods(stateful_set):
    spec = stateful_set["spec"]
    first = spec.get("ordinals", {}).get("start", 0)
    for index in range(first, first + spec["replicas"]):
        name = f"{stateful_set['metadata']['name']}-{index}"
        pod = _pod(stateful_set, {"apps.kubernetes.io/pod-index": str(index)}, name=name)
        pod["spec"] |= {"hostname": name, "subdomain": spec["serviceName"]}
        yield pod
