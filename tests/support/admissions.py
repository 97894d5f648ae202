"""A real `rallypoint webhook` with a certificate of its own, and reviews as an API server sends them."""

import ssl

import trustme

from support.processes import Service


def write_certificate(folder):
    """Replaces the pair in `folder`, and returns a client context that trusts only the new one."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_pem.write_to_path(folder / "tls.key")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


def start_webhook(services):
    """Its `trust` is the client context."""
    folder = services.folder
    trust = write_certificate(folder)
    flags = [
        "--cert-file",
        folder / "tls.crt",
        "--key-file",
        folder / "tls.key",
        "--image",
        "rallypoint:test",
    ]
    webhook = Service("webhook", folder / "webhook.log", flags)
    services.started.append(webhook)
    webhook.trust, webhook.url = trust, f"https://{webhook.address}/mutate"
    return webhook.ready()


def owned_pod(
    api_version="batch/v1", kind="Job", owner="train", uid="uid-1", labels=(), annotations=(), name=None
):
    reference = {"apiVersion": api_version, "kind": kind, "name": owner, "uid": uid, "controller": True}
    metadata = {
        **({"name": name} if name else {"generateName": f"{owner}-"}),
        "labels": {"rallypoint.dev/inject": "true", **dict(labels)},
        "annotations": dict(annotations),
        "ownerReferences": [reference],
    }
    containers = [{"name": "main", "image": "pytorch", "command": ["torchrun", "train.py"]}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}}


def indexed_pod(index=0, annotations=(), **owner):
    numbered = {"batch.kubernetes.io/job-completion-index": str(index)}
    return owned_pod(annotations=numbered | dict(annotations), **owner)


def review(pod, operation="CREATE"):
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    request = {"uid": "review-1", "kind": kind, "namespace": "team", "operation": operation, "object": pod}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
