"""Hosts of our own: each has its network, host name and /etc/hosts, as a pod has. Needs root and iproute2."""

import contextlib
import ctypes
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.processes import Services

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _shell(script, prefix=()):
    subprocess.run([*prefix, "sh", "-ec", script], check=True)


class Pods:
    """`count` pods on a bridge with no way out, and a shard that they can reach.

    Inside the `with`, the calling thread and all that it starts live on the bridge's side, so the machine's
    own network is never changed. For a job: `Job(pods.shards, **pods.job_options)`.
    """

    BRIDGE = "10.77.0.254"

    def __init__(self, count):
        self.names = [f"pod{index}" for index in range(count)]
        self.addresses = [f"10.77.0.{index + 1}" for index in range(count)]
        self.prefixes, self.env = [], {"RALLYPOINT_PASSWORD": secrets.token_hex()}
        self.job_options = {"prefixes": self.prefixes, "env": self.env, "master_addr": self.addresses[0]}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pods-")))
            stack.enter_context(_private_network())
            _shell(f"ip link set lo up; ip link add br0 up type bridge; ip addr add {self.BRIDGE}/24 dev br0")
            (self._folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
            self.resolve(dict(zip(self.names, self.addresses, strict=True)))
            for index in range(len(self.names)):
                self._add_pod(index, stack)
            services = stack.enter_context(Services(self._folder))
            self.shards = [services.shard(host=self.BRIDGE, env=self.env).ready()]
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def resolve(self, addresses):
        """Replace every pod's /etc/hosts, which is all the name service they have."""
        lines = [f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **addresses}.items()]
        (self._folder / "hosts").write_text("".join(lines))

    def shell(self, index, script):
        _shell(script, self.prefixes[index])

    def _add_pod(self, index, stack):
        # The namespaces last as long as this process, which ends with its input.
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"]
        keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert keeper.stdout.readline(), "unshare failed"
        self.prefixes.append(["nsenter", f"--target={keeper.pid}", "--net", "--uts", "--mount", "--wd=."])
        _shell(f"ip link add veth{index} master br0 up type veth peer name eth0 netns {keeper.pid}")
        self.shell(
            index,
            f"""hostname {self.names[index]}
            mount --bind {self._folder}/hosts /etc/hosts
            mount --bind {self._folder}/nsswitch.conf /etc/nsswitch.conf
            ip link set lo up
            ip link set eth0 up
            ip addr add {self.addresses[index]}/24 dev eth0""",
        )


@contextlib.contextmanager
def _private_network():
    with open("/proc/thread-self/ns/net") as original:
        if _libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            yield
        finally:
            assert _libc.setns(original.fileno(), _CLONE_NEWNET) == 0
