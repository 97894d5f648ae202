"""`rallypoint sidecar` and `rallypoint shard` as a user starts them, rightly or wrongly."""

import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import RALLYPOINT, free_port, has_ended, wait_until


def complaint(*arguments, env=None):
    ended = subprocess.run(
        [RALLYPOINT, *map(str, arguments)], capture_output=True, text=True, env=env, timeout=60
    )
    assert ended.returncode != 0
    assert ended.stdout == ""
    (line,) = ended.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sidecar", "--listen"),
        ("sidecar --listen 29500", "is not HOST:PORT"),
        ("sidecar --listen 127.0.0.1:70000", "between 1 and 65535"),
        ("sidecar --listen 127.0.0.1:1 --shards 127.0.0.1:2,127.0.0.1:2", "twice"),
        ("sidecar --listen 127.0.0.1:1 --outage-timeout nan", "above 0"),
        ("sidecar --lisen 127.0.0.1:1", "--lisen"),
        ("shard --listen 0.0.0.0:1 --dir /dev/null/data", "RALLYPOINT_PASSWORD"),
        (
            f"shard --listen 127.0.0.1:{free_port()} --dir /dev/null/data",
            "cannot keep data in /dev/null/data",
        ),
        ("shrad", "shrad"),
    ],
    ids=range(9),
)
def test_bad_flags_get_one_line(arguments, cause):
    assert cause in complaint(*arguments.split())


@pytest.mark.parametrize("flag", ["--listen", "--metrics-port"])
@pytest.mark.parametrize("command", ["sidecar", "shard"])
def test_a_port_in_use_gets_one_line(command, flag, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {"--listen": free_port(), "--metrics-port": free_port(), flag: taken.getsockname()[1]}
        flags = ["--listen", f"127.0.0.1:{ports['--listen']}", "--metrics-port", ports["--metrics-port"]]
        line = complaint(command, *flags, *(["--dir", tmp_path] if command == "shard" else []))
    assert f"127.0.0.1:{ports[flag]}: Address already in use" in line


def test_a_shard_without_valkey_says_how_to_install_it(tmp_path):
    env = {**os.environ, "PATH": str(tmp_path)}
    line = complaint("shard", "--listen", f"127.0.0.1:{free_port()}", "--dir", tmp_path, env=env)
    assert "apt-get install valkey-server" in line


def test_two_shards_cannot_share_a_folder(services):
    first = services.shard().ready()
    assert "another shard" in complaint("shard", "--listen", f"127.0.0.1:{free_port()}", "--dir", first.data)


def test_a_shard_raises_its_limits_and_reports_the_backlog_it_got(services):
    shard = services.shard(prefix=["prlimit", "--nofile=256:"]).ready()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert shard.tree()[1].rlimit(resource.RLIMIT_NOFILE)[0] == min(hard, 200_000)
    listening = subprocess.check_output(["ss", "-Hltn", f"sport = :{shard.port}"], text=True).split()
    somaxconn = int(Path("/proc/sys/net/core/somaxconn").read_text())
    assert shard.metric("shard_listen_backlog") == int(listening[2]) == min(somaxconn, 65535)


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_valkey_ends_with_its_shard(services, ending):
    shard = services.shard().ready()
    valkey = shard.tree()[1]
    getattr(shard.process, ending)()
    assert shard.process.wait(60) == (0 if ending == "terminate" else -9)
    wait_until(lambda: has_ended(valkey))


def test_a_shard_opens_to_its_password_alone_and_never_shows_it(services, connect, key):
    secret = 'an "odd"\npass\\word é'
    shard = services.shard(env={"RALLYPOINT_PASSWORD": secret}).ready()
    wrong = services.sidecar([shard], env={"RALLYPOINT_PASSWORD": "guess"})
    right = services.sidecar([shard], env={"RALLYPOINT_PASSWORD": secret}).ready()
    assert connect(right).add(key(), 1) == 1
    wait_until(lambda: "check RALLYPOINT_PASSWORD" in wrong.log())
    assert not wrong.is_ready()
    files = [path.read_bytes().decode(errors="replace") for path in shard.data.rglob("*") if path.is_file()]
    assert "odd" not in repr([shard.log(), right.log(), files, [each.cmdline() for each in shard.tree()]])


def test_a_sidecar_loads_nothing_of_the_operator():
    modules = "sys, rallypoint.main, rallypoint.commands.sidecar, rallypoint_sidecar.app"
    script = f"import {modules}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "rallypoint_sidecar.app" in loaded
    assert not loaded & {"kopf", "kubernetes", "pydantic", "rich", "yaml", "aiohttp", "rallypoint_operator"}


def test_a_sidecar_opens_its_sockets_before_the_slow_imports():
    code = "import sys, rallypoint.main, rallypoint.commands.sidecar; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "rallypoint_sidecar.gateway.head_start" in loaded
    assert not loaded & {"asyncio", "msgspec", "prometheus_client"}
