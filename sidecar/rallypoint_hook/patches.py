"""Patches PyTorch's modules as they are imported, or steps aside if this release is not one we know."""

from __future__ import annotations

import functools
import importlib
import re
from typing import Any

from . import endings, gateway, internals, launchers, stores, strangers, watcher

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
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if release == (2, 1):
        gateway.step_aside(f"PyTorch {version} speaks a store protocol that cannot be told from that of 2.0")
    elif release < (1, 13):
        gateway.step_aside(f"PyTorch {version} is older than 1.13")
    elif lacking := internals.lacking_for_stores(distributed):
        _step_aside_on_use(distributed, internals.unrecognised(lacking))
    else:
        strangers.speak_as(release)
        watcher.install(distributed)
        stores.install(distributed)
        endings.install(distributed)
        return True
    return False


def _step_aside_on_use(distributed: Any, reason: str) -> None:
    """Every program that imports PyTorch comes here, and most make no store."""
    if not hasattr(distributed, "TCPStore"):
        gateway.step_aside(reason)
        return
    construct = distributed.TCPStore.__init__

    @functools.wraps(construct)
    def __init__(store: Any, *args: Any, **kwargs: Any) -> None:
        gateway.step_aside(reason)
        construct(store, *args, **kwargs)

    distributed.TCPStore.__init__ = __init__


def _patch(module: Any) -> None:
    if module.__name__ == watcher.LOADER_SIGNALS:
        watcher.follow_loaders(module)
    elif module.__name__ != internals.RPC:
        launchers.install(module)
    elif module.is_available():
        stores.check_rpc()
        importlib.import_module(".rpc", __package__).install(module, gateway.report)
