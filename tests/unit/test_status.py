import json

import click
import pytest
from rich.console import Console

from rallypoint.commands.status import command
from rallypoint.status.source import Target
from rallypoint.status.view import one_line, overview
from rallypoint_sidecar.errors import SetupError
from support.processes import free_port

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


def kubeconfig(server):
    context = {"name": "test", "context": {"cluster": "test"}}
    clusters = [{"name": "test", "cluster": {"server": server}}]
    return json.dumps({"current-context": "test", "contexts": [context], "clusters": clusters})


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (None, [], "no kubeconfig at"),
        ("", [], "kubeconfig"),
        ("a: [", [], "cannot use the kubeconfig"),
        ("just text", [], "cannot use the kubeconfig"),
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
