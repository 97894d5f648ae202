"""Makes a write wait until it has landed, so that a collective after it cannot overtake it."""

from __future__ import annotations

import functools
from typing import Any, Callable

_WRITES_WITHOUT_REPLY = ("set", "append", "multi_set", "queue_push")
_installed = False


def install(distributed: Any, is_captured: Callable[[Any], bool]) -> None:
    global _installed
    if _installed:
        return
    _installed = True

    def fenced(write: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(write)
        def write_and_wait(store: Any, *args: Any, **kwargs: Any) -> Any:
            result = write(store, *args, **kwargs)
            while isinstance(store, distributed.PrefixStore):
                store = store.underlying_store
            if is_captured(store):
                # Either is answered once this connection's earlier writes are in. Old releases lack `check`.
                getattr(store, "check", store.wait)([])
            return result

        return write_and_wait

    for store_class in distributed.TCPStore, distributed.PrefixStore:
        for name in _WRITES_WITHOUT_REPLY:
            if hasattr(store_class, name):
                setattr(store_class, name, fenced(getattr(store_class, name)))
