"""Patches PyTorch's modules as they are imported, or steps aside if this release is not one we know."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
from typing import Any

from . import gateway, launchers, stores

_waiting: list[Any] = []
_active: bool | None = None


def imported(module: Any) -> None:
    global _active
    if module.__name__ == "torch.distributed":
        _active = _active or _activate(module)
    else:
        _waiting.append(module)
    while _active and _waiting:
        _patch(_waiting.pop())


def _activate(distributed: Any) -> bool:
    if not distributed.is_available():
        return False
    version = importlib.import_module("torch.version").__version__
    reason = _unknown(version, distributed)
    if reason:
        gateway.step_aside(f"PyTorch {version} {reason}")
        return False
    stores.install(distributed)
    return True


def _unknown(version: str, distributed: Any) -> str | None:
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if release == (2, 1):
        return "speaks a store protocol that cannot be told from that of 2.0"
    if release < (1, 13):
        return "is older than 1.13"
    create = getattr(sys.modules.get("torch.distributed.rendezvous"), "_create_c10d_store", None)
    if create is None or not {"rank", "world_size"} <= set(inspect.signature(create).parameters):
        return "makes its stores in a way that the hook does not recognise"
    if not all(hasattr(distributed, name) for name in ("TCPStore", "PrefixStore")):
        return "has store classes that the hook does not recognise"
    return None


def _patch(module: Any) -> None:
    if module.__name__ == "torch.distributed.rpc":
        if module.is_available():
            importlib.import_module(".rpc", __package__).install(module, gateway.report)
    elif not launchers.install(module):
        stores.stand_down()
        gateway.step_aside("this torchrun starts its workers in a way that the hook does not recognise")
