import json
import os
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import click
import pytest
from click.testing import CliRunner
from rich.console import Console

from rallypoint.commands.status import command
from rallypoint.status.source import Target
from rallypoint.status.view import one_line, overview
from rallypoint_common.errors import SetupError
from rallypoint_operator.injection.placement import LEADER_WORKER_SET, Owner
from rallypoint_operator.injection.record import record_body
from support.processes import RALLYPOINT, free_port

JOB = {"kind": "DistributedJob", "namespace": "ml", "name": "llama"}


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("llama", "distributedjob"),
        ("djob/llama", "distributedjob"),
        ("distributedjob.rallypoint.dev/llama", "distributedjob"),
        ("jobs.batch/llama", "job"),
        ("sts/llama", "statefulset"),
        ("StatefulSet/llama", "statefulset"),
        ("lws/llama", "leaderworkerset"),
    ],
)
def test_a_kind_may_be_spelt_as_for_kubectl(text, kind):
    assert Target.parse(text) == Target(kind, "llama")


@pytest.mark.parametrize("text", ["", "job/", "/llama", "ml/job/llama"])
def test_refuses_what_is_no_job_name(text):
    with pytest.raises(click.BadParameter, match="KIND/NAME"):
        command.main([text], standalone_mode=False)


def kubeconfig(server, name="test", **context):
    contexts = [{"name": name, "context": {"cluster": name, **context}}]
    clusters = [{"name": name, "cluster": {"server": server}}]
    return json.dumps({"current-context": name, "contexts": contexts, "clusters": clusters})


@pytest.fixture
def api(tmp_path, monkeypatch):
    """The API server of $KUBECONFIG. It gives its `answers`, each a status and a body, in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            code, body = server.answers.pop(0)
            self.send_response(code)
            self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "config").write_text(kubeconfig(server.url))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setattr("rallypoint.commands.status._POLL_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def stored(phase):
    return 200, {"kind": "DistributedJob", "status": {"phase": phase, "message": f"it is {phase}"}}


def status(*arguments, env=None):
    return CliRunner().invoke(command, arguments, env=env, catch_exceptions=False, standalone_mode=False)


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (None, [], "no kubeconfig at"),
        ("", [], "kubeconfig"),
        ("a: [", [], "cannot use the kubeconfig"),
        ("just text", [], "cannot use the kubeconfig"),
        ("clusters: [{name: a}, {cluster: {}}]", [], "cannot use the kubeconfig"),
        (kubeconfig("http://127.0.0.1:PORT"), ["--context", "other"], "other"),
        (kubeconfig("http://127.0.0.1:PORT"), [], "cannot reach http://127.0.0.1"),
    ],
)
def test_names_what_keeps_it_from_the_cluster(tmp_path, content, flags, words):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content.replace("PORT", str(free_port())))
    with pytest.raises(SetupError, match=words):
        command.main(["llama", "--kubeconfig", str(path), *flags], standalone_mode=False)


@pytest.mark.parametrize(
    ("files", "flags", "namespace"),
    [
        ("a b", [], "in-a"),
        ("absent empty unset b a", [], "in-b"),
        ("a unset", [], "in-a"),
        ("a b", ["--context", "b"], "in-b"),
        ("a b", ["-n", "ml"], "ml"),
    ],
)
def test_chooses_the_context_that_kubectl_would(api, tmp_path, files, flags, namespace):
    for name in "ab":
        (tmp_path / name).write_text(kubeconfig(api.url, name, namespace=f"in-{name}"))
    (tmp_path / "empty").touch()
    (tmp_path / "unset").write_text('current-context: ""')
    api.answers = [stored("Running")]
    paths = os.pathsep.join(str(tmp_path / name) for name in files.split())
    printed = status("llama", "-o", "json", *flags, env={"KUBECONFIG": paths}).stdout
    assert json.loads(printed)["namespace"] == namespace


@pytest.mark.parametrize(
    ("target", "answer", "words"),
    [
        ("llama", (404, {"message": "not found"}), "no DistributedJob llama in namespace default"),
        ("llama", (404, "404 page not found"), "is Rallypoint installed"),
        ("llama", (403, {"message": "forbidden\x1b[2J"}), r"forbidden\\x1b"),
        ("llama", (200, "<html>Sign in</html>"), "does not answer as a Kubernetes API server"),
        ("llama", (200, {"ok": True}), "does not answer as a Kubernetes API server"),
        ("job/llama", (200, "<html>Sign in</html>"), "does not answer as a Kubernetes API server"),
        ("job/llama", (404, "404 page not found"), "does not answer as a Kubernetes API server"),
        ("job/llama", (200, {"kind": "ConfigMapList", "items": []}), "no status for job/llama"),
    ],
)
def test_names_what_the_server_refused(api, target, answer, words):
    api.answers = [answer]
    with pytest.raises(SetupError, match=words):
        status(target)


def test_shows_a_workloads_groups_in_order(api):
    owners = [Owner(*LEADER_WORKER_SET, name, "", group) for name in ("llama", "other") for group in (10, 2)]
    records = [record_body(owner, "default", {"phase": "Succeeded"}) for owner in owners]
    api.answers = [(200, {"kind": "ConfigMapList", "items": records})]
    printed = status("lws/llama", "--watch", "-o", "json").stdout
    assert [json.loads(line)["group"] for line in printed.splitlines()] == [2, 10]


@pytest.mark.parametrize("env", [{}, {"FORCE_COLOR": "1", "TERM": "dumb"}], ids=["pipe", "dumb terminal"])
def test_a_watch_prints_each_change_and_outlasts_an_outage(api, env):
    api.answers = [stored("Pending"), stored("Pending"), (503, "down"), stored("Running"), stored("Failed")]
    result = status("llama", "--watch", env=env)
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["Pending", "Running", "Failed"]
    assert result.return_value == 1


def test_a_watch_on_a_terminal_redraws_in_place_and_gives_the_cursor_back(api):
    erase_line, hide_cursor, show_cursor = b"\x1b[2K", b"\x1b[?25l", b"\x1b[?25h"
    api.answers = [stored("Pending"), stored("Succeeded")]
    screen, terminal = os.openpty()
    argv, env = [RALLYPOINT, "status", "llama", "--watch"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(argv, stdout=terminal, env=env) as watch, open(screen, "rb", 0) as output:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # how Linux tells that the other end has closed
            while chunk := output.read(4096):
                drawn += chunk
    assert watch.returncode == 0
    assert erase_line in drawn[drawn.index(b"it is Pending") : drawn.index(b"it is Succeeded")]
    assert drawn.rindex(show_cursor) > drawn.rindex(hide_cursor)


def test_the_bar_is_full_only_when_every_rank_is_there():
    def bar(joined):
        return one_line({**JOB, "ranks": {"joined": joined, "expected": 512}})

    assert f"[{'#' * 23}.] 511/512" in bar(511)
    assert f"[{'#' * 24}] 512/512" in bar(512)


def test_users_text_is_neither_markup_nor_an_escape():
    text = "[bold]x[/nope]:smile:\x1b[2J"
    group = {"ranks": "1", "cause": "Crashed", "message": text}
    wait = {"key": text, "waiting": "0", "since": "", "writer": ""}
    console = Console(force_terminal=True, width=200)
    with console.capture() as captured:
        console.print(overview([{**JOB, "message": text, "missing": [group], "waits": [wait]}]))
    assert captured.get().count("[bold]x[/nope]:smile:\\x1b[2J") == 3
    assert "\x1b[2J" not in captured.get()


def test_a_spoilt_record_hides_no_other_group(api):
    owners = [Owner(*LEADER_WORKER_SET, "serve", "uid", group) for group in range(2)]
    records = [record_body(owner, "default", {"phase": "Running"}) for owner in owners]
    records[1]["data"]["status.json"] = "[1"
    api.answers = [(200, {"kind": "ConfigMapList", "items": records})]
    healthy, spoilt = status("lws/serve").stdout.split("group 1")
    assert "Running" in healthy
    assert "is unreadable" in spoilt


def test_a_first_failure_that_the_message_tells_is_not_told_twice():
    failure = {"attempt": 0, "time": "then", "reason": "Crashed", "message": "rank 2 crashed"}
    console = Console(record=True, width=200)
    console.print(overview([JOB | {"message": "rank 2 crashed (after 1 restart)", "firstFailure": failure}]))
    assert console.export_text().count("rank 2 crashed") == 1
