"""Wraps TCPStore's constructor: a captured store becomes an ordinary client of a port on the sidecar."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import time
from datetime import timedelta
from types import FrameType
from typing import Any

from . import capture, endings, fence, gateway, internals, launchers, names, preflight, watcher
from .launchers import Launcher
from .rpc_descriptors import raise_soft_limit
from .strangers import Lookout
from .unresolved import NameWait

_LOOPBACK = "127.0.0.1"
_PARAMETERS = (
    *("host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers"),
    *("multi_tenant", "master_listen_fd", "use_libuv"),
)
_DEFAULT_TIMEOUT = timedelta(seconds=300)

# For each of the sidecar's ports, the address that the program asked for.
_asked: dict[int, tuple[str, int]] = {}
# The name for whose lack RPC of a fixed size, or dynamic RPC, is left to PyTorch.
_rpc_lacks: dict[str, str | None] = {}


def check_rpc() -> None:
    fixed = internals.lacking_for_rpc()
    _rpc_lacks.update(fixed=fixed, dynamic=fixed or internals.lacking_for_dynamic_rpc())


def install(distributed: Any) -> None:
    store_class = distributed.TCPStore
    construct, real_host, real_port = store_class.__init__, store_class.host.fget, store_class.port.fget
    failure = getattr(distributed, "DistStoreError", RuntimeError)
    knows_tls = "tls_cert" in (construct.__doc__ or "")

    def is_captured(store: Any) -> bool:
        return isinstance(store, store_class) and real_port(store) in _asked and real_host(store) == _LOOPBACK

    @functools.wraps(construct)
    def __init__(store: Any, *args: Any, **kwargs: Any) -> None:
        arguments = {**dict(zip(_PARAMETERS, args)), **kwargs}
        caller, well_formed = sys._getframe(1), len(arguments) == len(args) + len(kwargs)
        wanted = _understand(arguments, caller) if well_formed and _is_recognised(caller) else None
        if wanted and knows_tls and _wants_tls(kwargs):
            wanted = None
        try:
            port = wanted and _obtain_port(wanted)
        except gateway.Refused as refusal:
            raise failure(f"rallypoint: {refusal}") from None
        if wanted is None or port is None:
            construct(store, *args, **kwargs)
            _asked.pop(real_port(store), None)
            return
        construct(store, **{**arguments, "host_name": _LOOPBACK, "port": port, "is_master": False})
        _asked[port] = wanted.host, wanted.port
        fence.install(distributed, is_captured)
        # One request for all of Gloo's addresses, instead of three for each.
        os.environ.setdefault("GLOO_ENABLE_STORE_V2_API", "1")

    store_class.__init__ = __init__
    # Programs hand these to their peers, for whom the sidecar's port would mean nothing.
    store_class.host = property(lambda one: _asked[real_port(one)][0] if is_captured(one) else real_host(one))
    store_class.port = property(lambda one: _asked[real_port(one)][1] if is_captured(one) else real_port(one))


def _is_recognised(caller: FrameType) -> bool:
    """False, with a word, if the store is for a part of this PyTorch that the hook cannot follow."""
    if (lacking := launchers.lacking()) and internals.is_called_by(internals.LAUNCHER, caller):
        os.environ[names.CAPTURE] = "never"  # its workers may be clients of this very store
        gateway.bypass(internals.unrecognised(lacking))
        return False
    member, _ = internals.purpose(caller)
    is_fixed = member is not None and member.world > 0
    lacking = _rpc_lacks.get("fixed" if is_fixed else "dynamic")
    if lacking and internals.is_called_by(internals.RPC, caller):
        feature = "RPC" if _rpc_lacks["fixed"] else "dynamic RPC"
        # Not a finding: the job's other stores are still captured.
        gateway.say(f"{internals.unrecognised(lacking)}, so {feature} uses PyTorch's own store")
        return False
    return True


def _wants_tls(keywords: dict[str, Any]) -> bool:
    """The sidecar does not speak it, and a user's TLS must never be dropped."""
    reason = "the sidecar does not speak TLS"
    if any(name.startswith("tls_") and value is not None for name, value in keywords.items()):
        gateway.say(f"{reason}, so the hook steps aside for stores with tls_* arguments")
        return True
    if any(
        name.startswith("TORCH_TCPSTORE_TLS_") and value not in ("", "0")
        for name, value in os.environ.items()
    ):
        gateway.step_aside(f"TORCH_TCPSTORE_TLS_* is set and {reason}")
        return True
    return False


def _understand(arguments: dict[str, Any], caller: FrameType) -> capture.Wanted | None:
    """None for a call that PyTorch should handle, or refuse, by itself."""
    try:
        host, port = arguments["host_name"], operator.index(arguments["port"])
        world = operator.index(arguments.get("world_size") or 0)
        timeout = arguments.get("timeout", _DEFAULT_TIMEOUT)
        seconds = timeout if isinstance(timeout, float) else timeout.total_seconds()
    except (KeyError, TypeError, AttributeError):
        return None
    # Clients on the job's port are always captured, so its host must be too, even with a socket of its own.
    own_socket = arguments.pop("master_listen_fd", None) is not None
    if not isinstance(host, str) or (own_socket and str(port) != os.environ.get(names.MASTER_PORT)):
        return None
    member, dynamic = internals.purpose(caller)
    workers = max(world, 0) if arguments.get("wait_for_workers", True) and not dynamic else 0
    launcher = Launcher.running if internals.is_launchers_own(caller) else None
    is_host, beside_stock = bool(arguments.get("is_master")), any(_rpc_lacks.values())
    return capture.Wanted(host, port, is_host, workers, seconds, member, launcher, beside_stock)


def _obtain_port(wanted: capture.Wanted) -> int | None:
    deadline = capture.deadline_of(wanted)
    subject = f"the store at {wanted.host}:{wanted.port}"
    if wanted.member:
        raise_soft_limit()
    while True:
        decision = capture.decide(wanted, deadline)
        if isinstance(decision, str):
            gateway.log(f"{subject} is left to PyTorch: {decision}")
            return None
        gateway.log(f"{subject} is captured: {decision.reason}")
        if wanted.member:
            preflight.check(wanted.member)
        grant = _ask(wanted, decision, deadline)
        if grant is not None:
            break
        wanted = wanted._replace(was_held=True)
    if wanted.launcher:
        wanted.launcher.captured(grant["space"])
    else:
        watcher.expect(int(grant["port"]), grant["space"], wanted.member)
    if wanted.member:
        gateway.mark_descendants()
        endings.joined(wanted.member)
    return int(grant["port"])


def _ask(wanted: capture.Wanted, decision: capture.Captured, deadline: float) -> dict[str, Any] | None:
    lookout = Lookout(wanted.host, wanted.port, wanted.is_host, wanted.workers)
    on_job_port = str(wanted.port) == os.environ.get(names.MASTER_PORT) and not decision.request["launch"]
    # Where a stock server may rightly turn up, it is no stranger.
    looks = not decision.doubtful and (wanted.launcher or (on_job_port and not wanted.beside_stock))
    name_wait = NameWait(wanted.host, wanted.host, reported=True)

    def while_held() -> bool:
        if looks:
            lookout.look()
        if decision.awaits_name:
            name_wait.note(resolves=False)
        return decision.moot()

    with contextlib.closing(lookout), contextlib.closing(name_wait):
        return gateway.ask(decision.request, deadline - time.monotonic(), while_held)
