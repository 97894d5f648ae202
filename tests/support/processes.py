"""Real sidecars and shards as child processes, and waiting on conditions."""

import fcntl
import functools
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import psutil
from prometheus_client.parser import text_string_to_metric_families

RALLYPOINT = str(Path(sys.executable).with_name("rallypoint"))
_ports_given = set()


def wait_until(condition, what="the condition", timeout=60):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def free_port():
    """A port below the kernel's ephemeral range, so that no outgoing connection takes it meanwhile."""
    while (port := random.SystemRandom().randrange(10000, 29000)) in _ports_given or not _claim(port):
        pass
    _ports_given.add(port)
    return port


@functools.cache
def _claims():
    """One locked byte for each port, so that suites that run side by side never draw the same one."""
    return os.open(
        Path(tempfile.gettempdir()) / f"rallypoint-ports-{os.getuid()}", os.O_CREAT | os.O_WRONLY, 0o600
    )


def _claim(port):
    claims = _claims()
    with socket.socket() as probe:
        try:
            fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def http_get(port, path):
    """The status and the body, or (0, "") while nothing answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Service:
    """One `rallypoint sidecar` or `rallypoint shard`, which can be killed and started again."""

    def __init__(self, command, log, flags, host="127.0.0.1", env=None, prefix=(), port=None):
        self.host, self.port, self.metrics_port = host, port or free_port(), free_port()
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.argv = [*prefix, RALLYPOINT, command, "--listen", self.address, *map(str, flags)]
        self.argv += ["--metrics-host", "127.0.0.1", "--metrics-port", str(self.metrics_port)]
        self.log_path, self.env = log, {**os.environ, **(env or {})}
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env
            )
        return self

    def is_ready(self):
        assert self.process.poll() is None, f"{self.argv} exited:\n{self.log()}"
        return http_get(self.metrics_port, "/readyz")[0] == 200

    def ready(self):
        wait_until(self.is_ready, f"{self.argv} to be ready")
        return self

    def is_linked(self):
        """Whether a sidecar reaches all its shards. It stays ready without them."""
        none_down = 'rallypoint_sidecar_shard_links{state="down"} 0.0'
        return self.is_ready() and none_down in http_get(self.metrics_port, "/metrics")[1]

    def linked(self):
        wait_until(self.is_linked, f"{self.argv} to reach its shards")
        return self

    def log(self):
        return self.log_path.read_text(errors="replace")

    def metric(self, name, **labels):
        """The sum of the samples of `rallypoint_<name>` that carry these labels."""
        samples = [
            sample
            for family in text_string_to_metric_families(http_get(self.metrics_port, "/metrics")[1])
            for sample in family.samples
            if sample.name == f"rallypoint_{name}" and labels.items() <= sample.labels.items()
        ]
        assert samples, f"no sample of {name} {labels}"
        return sum(sample.value for sample in samples)

    def tree(self):
        leader = psutil.Process(self.process.pid)
        return [leader, *leader.children(recursive=True)]

    def kill(self):
        if self.process.poll() is not None:
            return
        members = self.tree()
        for member in reversed(members):
            if member.is_running():
                member.kill()
        self.process.wait()
        wait_until(lambda: all(map(has_ended, members)), "killed processes to end")

    def wipe(self):
        """Start a shard again without its data."""
        self.kill()
        shutil.rmtree(self.data)
        return self.start().ready()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def _place():
    port = free_port()
    return SimpleNamespace(host="127.0.0.1", port=port, address=f"127.0.0.1:{port}")


def _addresses(places):
    return ",".join(place.address for place in places)


class Services:
    """Starts services in a folder and ends them all on exit."""

    def __init__(self, folder):
        self.folder, self.started = Path(folder), []

    def _start(self, command, flags, **options):
        log = self.folder / f"{command}-{len(self.started)}.log"
        self.started.append(Service(command, log, flags, **options))
        return self.started[-1]

    def shard(self, *flags, **options):
        data = self.folder / f"data-{len(self.started)}"
        shard = self._start("shard", ["--dir", data, *flags], **options)
        shard.data = data
        return shard

    def shards(self, count):
        return [shard.ready() for shard in [self.shard() for _ in range(count)]]

    def tier(self, count, between=lambda shard: shard, **options):
        """Shards with a `relay` each. Relays reach a shard at what `between` makes of its place."""
        places = [_place() for _ in range(count)]
        peers = [between(place) for place in places]
        shards = []
        for place, peer in zip(places, peers, strict=True):
            relay = _place()
            flags = ["--shards", _addresses(peers), "--relay-port", relay.port]
            shards.append(self.shard(*flags, port=place.port, **options))
            shards[-1].relay, shards[-1].peer = relay, peer
        return [shard.ready() for shard in shards]

    def relayed(self, shards, *flags, relays=None, home=None, **options):
        """A sidecar that goes through the relays of a `tier`."""
        relays = _addresses(relays or [shard.relay for shard in shards])
        node = [] if home is None else ["--node", home]
        return self.sidecar(shards, "--relays", relays, *node, *flags, **options)

    def sidecar(self, shards=(), *flags, **options):
        """`shards` are anything with an `address`; without any, the sidecar keeps its keys in memory."""
        links = ["--shards", _addresses(shards)] if shards else []
        return self._start("sidecar", [*links, *flags], **options)

    def sidecars(self, count, shards, *flags):
        return [sidecar.ready() for sidecar in [self.sidecar(shards, *flags) for _ in range(count)]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in reversed(self.started):
            service.kill()
