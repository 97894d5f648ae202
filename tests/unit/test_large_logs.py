"""`logs` on a job of 2,000 pods, against a stand-in for the API server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from click.testing import CliRunner

from rallypoint.commands.logs import command

PODS = 2000
JOB = {"kind": "DistributedJob", "metadata": {"uid": "u"}, "spec": {"nodes": PODS, "procsPerNode": 8}}


def pod(index):
    marks = {"annotations": {"rallypoint.dev/node": f"worker-{index}"}}
    return {
        "metadata": {"name": f"big-{index}", "uid": str(index), **marks},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": "Succeeded", "containerStatuses": [{"containerID": "c"}]},
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        *_, name, last = url.path.split("/")
        if last == "log":
            self.server.read.append((name, dict(parse_qsl(url.query)).get("tailLines")))
            body = f"2026-01-01T00:00:00.123456789Z from {name}\x1b[2J\x07\n"
        elif last == "pods" and "watch" not in url.query:
            items = [pod(index) for index in reversed(range(PODS))]
            body = json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
        else:
            body = "" if last == "pods" else json.dumps(JOB | {"status": {"phase": "Succeeded"}})
        self.send_response(500 if name == self.server.unreachable else 200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    unreachable = None


@pytest.fixture
def server(tmp_path):
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        server.read = []
        server.logs = lambda *args: CliRunner().invoke(
            command, ["big", "--kubeconfig", str(path), *args], standalone_mode=False, catch_exceptions=False
        )
        yield server
        server.shutdown()


def test_every_pod_shows_its_last_lines_in_order_although_one_cannot_be_read(server):
    server.unreachable = "big-7"
    result = server.logs()
    lines = result.stdout.splitlines()
    assert [line.split("]")[0] for line in lines] == [
        f"[ranks {8 * index}-{8 * index + 7}" for index in range(PODS) if index != 7
    ]
    assert all(map(str.isprintable, lines))
    assert {tail for _, tail in server.read} == {"10"}
    assert result.return_value == 1 and "cannot read pod big-7" in result.stderr


def test_one_rank_costs_one_log_and_following_costs_32(server):
    server.logs("--rank", "9000")
    assert server.read == [("big-1125", None)]
    server.read.clear()
    assert "following only 32 pods" in server.logs("-f").stderr
    assert sorted(name for name, _ in server.read) == sorted(f"big-{n}" for n in [*range(31), PODS - 1])
