"""A stand-in for an API server on loopback, for answers that a cluster gives only by bad luck.

It stores objects, checks resource versions and tokens, and serves watches. It runs no controllers.
"""

import copy
import json
import re
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from rallypoint_operator.control.api import RESOURCES, Resource
from rallypoint_operator.diagnosis.text import timestamp

KINDS = RESOURCES | {
    "LeaderWorkerSet": Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    "Namespace": Resource("v1", "namespaces"),  # kopf starts only once it has discovered these
}
_BY_PLURAL = {resource.plural: kind for kind, resource in KINDS.items()}
_PATH = re.compile(r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/[^/]+)?/(\w+)(?:/([^/]+))?(?:/status)?")


def _failure(code, reason):
    return code, {"kind": "Status", "code": code, "reason": reason, "message": reason}


def _merged(old, patch):
    if not isinstance(old, dict) or not isinstance(patch, dict):
        return patch
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _selected(body, query):
    key, _, value = query.get("labelSelector", "").partition("=")
    labels = body["metadata"].get("labels", {})
    return "fieldSelector" not in query and (not key or (key in labels and value in ("", labels[key])))


def _discovery(path):
    versions = {resource.api_version for resource in KINDS.values()}
    if path == "/api":
        return {"versions": ["v1"]}
    if path == "/apis":
        groups = [(name, {"version": version}) for name, _, version in (v.partition("/") for v in versions)]
        return {
            "groups": [{"name": n, "versions": [v], "preferredVersion": v} for n, v in groups if v["version"]]
        }
    common = {"namespaced": True, "singularName": "", "verbs": ["list", "watch", "patch"]}
    served = [(kind, one) for kind, one in KINDS.items() if path.split("/", 2)[-1] == one.api_version]
    return {"resources": [{"name": one.plural, "kind": kind, **common} for kind, one in served]}


class ApiServer(ThreadingHTTPServer):
    """All objects are in the namespace `ml`."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.history, self.requests = {}, [], []
        self.token = None
        self.intercept = lambda method, kind: None
        """Runs before each request, and may return the status code to fail it with."""
        self.before_answer = lambda method, kind: None
        """Runs once a request has taken effect."""
        self.changed, self._watch_ends = threading.Condition(), {kind: [] for kind in KINDS}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.end_watches()
        self.shutdown()
        self.server_close()

    def kubeconfig(self, folder, **user):
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "users": [{"name": "test", "user": user or {"token": "any"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        return str(folder / "kubeconfig")

    def all(self, kind):
        with self.changed:
            return [copy.deepcopy(body) for key, body in self.objects.items() if key[0] == kind]

    def put(self, body, change="MODIFIED"):
        with self.changed:
            born = {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": timestamp(time.time())}
            version = {"namespace": "ml", "resourceVersion": str(len(self.history) + 1)}
            body = copy.deepcopy(body | {"metadata": born | body["metadata"] | version})
            self.objects[body["kind"], body["metadata"]["name"]] = body
            self.history.append({"type": change, "object": body})
            self.changed.notify_all()
            return copy.deepcopy(body)

    def remove(self, kind, name):
        with self.changed:
            self.put(self.objects[kind, name], "DELETED")
            return self.objects.pop((kind, name))

    def end_watches(self, code=None, kind=None):
        """Of one kind, or all. With a code, by the ERROR line of an API server whose storage fails."""
        with self.changed:
            for one in [kind] if kind else KINDS:
                self._watch_ends[one].append(code)
            self.changed.notify_all()

    def watch(self, kind, query):
        """Its lines. `end_watches` reaches it from now on, before the first is asked for."""
        return self._lines(kind, query, len(self._watch_ends[kind]))

    def _lines(self, kind, query, ends):
        sent, codes = int(query.get("resourceVersion", 0)), self._watch_ends[kind]
        while len(codes) == ends:
            with self.changed:
                self.changed.wait_for(lambda: len(self.history) > sent or len(codes) > ends)  # noqa: B023
                news, sent = self.history[sent:], len(self.history)
            yield from (
                one for one in news if one["object"]["kind"] == kind and _selected(one["object"], query)
            )
        if code := codes[ends]:
            yield {"type": "ERROR", "object": _failure(code, "InternalError")[1]}

    def answer(self, method, kind, name, query, body):
        if method == "POST":
            if "dryRun" in query:
                return 201, body
            exists = (kind, body["metadata"]["name"]) in self.objects
            return _failure(409, "AlreadyExists") if exists else (201, self.put(body, "ADDED"))
        if not name:
            items = [one for one in self.all(kind) if _selected(one, query)]
            version = {"resourceVersion": str(len(self.history))}
            return 200, {"kind": f"{kind}List", "metadata": version, "items": items}
        if (stored := self.objects.get((kind, name))) is None:
            return _failure(404, "NotFound")
        expected = body.get("preconditions") or body.get("metadata", {})
        if any(
            expected[key] != stored["metadata"][key] for key in ("uid", "resourceVersion") if key in expected
        ):
            return _failure(409, "Conflict")
        if method == "DELETE":
            return 200, self.remove(kind, name)
        if method == "PUT":
            return 200, self.put(stored | {"status": body["status"]})
        return 200, self.put(_merged(stored, body)) if method == "PATCH" else stored


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query, named = dict(parse_qsl(url.query)), _PATH.fullmatch(url.path)
        kind = named and _BY_PLURAL[named[1]]
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        method = "WATCH" if "watch" in query else self.command
        lines = server.watch(kind, query) if method == "WATCH" else None
        if server.token and self.headers.get("Authorization") != f"Bearer {server.token}":
            code, answer = _failure(401, "Unauthorized")
        elif code := server.intercept(method, kind):
            code, answer = _failure(code, "Intercepted")
        elif method == "WATCH" or not named:
            code, answer = 200, None if named else _discovery(url.path)
        else:
            with server.changed:
                code, answer = server.answer(method, kind, named[2], query, body)
        server.requests.append((method, kind, code))
        server.before_answer(method, kind)
        with suppress(ConnectionError):
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            for line in [answer] if answer else lines:
                self.wfile.write(json.dumps(line).encode() + b"\n")

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass
