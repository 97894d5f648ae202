"""Lets Python find one of PyTorch's modules as it always would, and has it patched once it has run."""

from __future__ import annotations

import importlib.util
from typing import Any

_searching: set[str] = set()


def find_and_watch(name: str) -> Any:
    if name in _searching:
        return None
    _searching.add(name)
    try:
        spec: Any = importlib.util.find_spec(name)
    finally:
        _searching.remove(name)
    if spec is not None and spec.loader is not None:
        spec.loader = _Loader(spec.loader)
    return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        from . import patches

        patches.imported(module)
