"""The names inside PyTorch on which the hook relies: whether a release has them, and who is calling.

Each `lacking_*` returns the first name that is missing or has changed. It looks only at the release, so all
processes of a job get the same answer.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import sys
from types import FrameType, FunctionType
from typing import Any, Iterator, NamedTuple

RENDEZVOUS = "torch.distributed.rendezvous"
GROUPS = "torch.distributed.distributed_c10d"
RPC = "torch.distributed.rpc"
LAUNCHER = "torch.distributed.launcher"
AGENT = "torch.distributed.elastic.agent.server.local_elastic_agent"
BACKENDS = {
    "static": "torch.distributed.elastic.rendezvous.static_tcp_rendezvous",
    "c10d": "torch.distributed.elastic.rendezvous.c10d_rendezvous_backend",
}
_CREATE, _CREATE_DYNAMIC = "_create_c10d_store", "_create_store_from_options"
_INITS = {(GROUPS, "init_process_group"), (RPC, "init_rpc")}
_STORE_MEMBERS = (("TCPStore", "host"), ("TCPStore", "port"), ("PrefixStore", "underlying_store"))
_CONFIG_FIELDS = ("min_nodes", "max_nodes", "rdzv_backend", "rdzv_endpoint", "rdzv_configs", "run_id")


class InitCall(NamedTuple):
    function: str
    rank: int
    world: int
    backend: str  # as in "nccl" or "cpu:gloo,cuda:nccl", or empty where PyTorch chooses


def lacking_for_stores(distributed: Any) -> str | None:
    for owner, member in _STORE_MEMBERS:
        if not isinstance(getattr(getattr(distributed, owner, None), member, None), property):
            return f"{owner}.{member}"
    return _lacking(RENDEZVOUS, _CREATE, "TCPStore", "rank", "world_size") or _lacking(
        GROUPS, "init_process_group", "rendezvous"
    )


def lacking_for_rpc() -> str | None:
    return _lacking(RPC, "init_rpc", "rendezvous")


def lacking_for_dynamic_rpc() -> str | None:
    return _lacking(RENDEZVOUS, _CREATE_DYNAMIC)


def lacking_for_launchers() -> str | None:
    api = f"{LAUNCHER}.api"
    for module, function, parameter in (api, "launch_agent", "config"), (AGENT, "start_processes", "envs"):
        if parameter not in _parameters(module, function) or not _calls(module, function):
            return f"{module}.{function}"
    fields = _parameters(api, "LaunchConfig")
    return next((f"LaunchConfig.{name}" for name in _CONFIG_FIELDS if name not in fields), None)


def lacking_for_backend(backend: str) -> str | None:
    module = BACKENDS.get(backend)
    if module is None:
        return None
    with contextlib.suppress(ImportError):
        importlib.import_module(module)
    return None if _calls(module, "TCPStore") else module


def unrecognised(name: str) -> str:
    return f"the hook does not recognise this PyTorch, whose {name} is missing or has changed"


def purpose(caller: FrameType) -> tuple[InitCall | None, bool]:
    """The init that a store is made for, if any, and whether it is for dynamic RPC."""
    if (_module_of(caller), caller.f_code.co_name) != (RENDEZVOUS, _CREATE):
        return None, False
    frame = caller
    while frame.f_back and _module_of(frame) == RENDEZVOUS:
        if frame.f_code.co_name == _CREATE_DYNAMIC:
            return None, True
        frame = frame.f_back
    if (_module_of(frame), frame.f_code.co_name) not in _INITS:
        return None, False
    named = frame.f_locals.get("backend")
    backend = named.lower() if isinstance(named, str) and named != "undefined" else ""
    return InitCall(
        frame.f_code.co_name, caller.f_locals["rank"], caller.f_locals["world_size"], backend
    ), False


def is_launchers_own(caller: FrameType) -> bool:
    return _module_of(caller) in BACKENDS.values()


def is_called_by(package: str, caller: FrameType) -> bool:
    """Whether that part of PyTorch makes the call, with none of the program's code in between."""
    frame: FrameType | None = caller
    while frame and _module_of(frame).startswith("torch."):
        if f"{_module_of(frame)}.".startswith(f"{package}."):
            return True
        frame = frame.f_back
    return False


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _lacking(module: str, name: str, *used: str) -> str | None:
    """Frames show where a function is written and under which name, so an alias is not enough."""
    for function in _functions(module):
        code = function.__code__
        if code.co_name == name and set(used) <= {*code.co_names, *code.co_varnames}:
            return None
    return f"{module}.{name}"


def _calls(module: str, name: str) -> bool:
    return any(name in function.__code__.co_names for function in _functions(module))


def _functions(module: str) -> Iterator[Any]:
    """The functions and methods that are written in a module, without their decorators."""
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    for value in list(namespace.values()):
        # Not isinstance, which reads an attribute: some deprecated objects warn of that.
        for member in vars(value).values() if issubclass(type(value), type) else [value]:
            function = inspect.unwrap(member) if type(member) is FunctionType else None
            if getattr(function, "__globals__", None) is namespace:
                yield function


def _parameters(module: str, name: str) -> set[str]:
    found = getattr(sys.modules.get(module), name, None)
    return set(inspect.signature(found).parameters) if callable(found) else set()
