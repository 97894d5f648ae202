"""Worker pods without Kubernetes or PyTorch: a real sidecar each, behind links that can misbehave."""

import contextlib
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

from support.processes import http_get, wait_until
from support.proxy import Proxy
from support.ranks import SpokenRank


class BarePod:
    def __init__(self, name, sidecar, hook_dir, links):
        self.name, self.sidecar, self.hook_dir, self.links, self.ranks = name, sidecar, hook_dir, links, []

    def rank(self):
        self.ranks.append(SpokenRank(self.hook_dir))
        return self.ranks[-1]

    def at(self, grant):
        """Where the store of a granted request is, in the form that `connect` takes."""
        return SimpleNamespace(host="127.0.0.1", port=grant["port"])

    def kill(self):
        """The sidecar first, so that it can tell nobody."""
        self.sidecar.kill()
        for link in self.links:
            link.pass_on_closes()
        while self.ranks:
            self.ranks.pop().die()


class PodGroup(contextlib.ExitStack):
    def __init__(self, services, shards, *flags):
        super().__init__()
        self._services, self.shards, self._flags = services, shards, flags
        # Not pytest's folder: the path of a Unix socket must be short.
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pods-")))

    def start(self, *names, flags=(), relayed=()):
        """The pods named in `relayed` have their links to the relays."""
        pods = []
        for name in names:
            ends = [shard.relay if name in relayed else shard for shard in self.shards]
            links = [self.enter_context(Proxy(end)) for end in ends]
            hook_dir = Path(tempfile.mkdtemp(dir=self._folder))
            own = ["--hook-dir", hook_dir, "--node", name, *self._flags, *flags]
            if name in relayed:
                sidecar = self._services.relayed(self.shards, *own, relays=links)
            else:
                sidecar = self._services.sidecar(links, *own)
            pods.append(BarePod(name, sidecar, hook_dir, links))
            self.callback(pods[-1].kill)
        for pod in pods:
            pod.sidecar.ready()
        return pods

    def roster(self):
        port = self.shards[0].metrics_port
        return json.loads(wait_until(lambda: (got := http_get(port, "/roster"))[0] == 200 and got[1]))

    def pending(self):
        """The largest init that is being held, once there is one."""
        return wait_until(lambda: [join for join in self.roster()["joins"] if join["sealed_at"] is None])[0]

    def await_joined(self, count):
        wait_until(lambda: self.pending()["joined"] == count, f"{count} held ranks")


class RelayedGroup(PodGroup):
    """Its pods are relayed unless told otherwise."""

    def start(self, *names, flags=(), direct=False):
        return super().start(*names, flags=flags, relayed=() if direct else names)
