"""What every Python in a worker runs as it starts. It is compiled each time, so it stays small."""

import _socket
import os
import sys

from . import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PYTHON_PATH = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_WATCHED = ("torch.distributed", "torch.distributed.rpc", "torch.distributed.launcher.api")


def from_python_path() -> None:
    """Called by our sitecustomize, which hides the user's own: so run that one too."""
    _start()
    ours = sys.modules.pop("sitecustomize")
    places = [(index, path) for index, path in enumerate(sys.path) if os.path.abspath(path) == _PYTHON_PATH]
    for _, path in places:
        sys.path.remove(path)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        for index, path in places:
            sys.path.insert(index, path)


def from_user_base() -> None:
    """Called by a .pth file in our PYTHONUSERBASE, which hides the user's own site: so put that back."""
    import site

    sys.path.remove(_PYTHON_PATH)
    del os.environ["PYTHONUSERBASE"]
    if names.OWN_USER_BASE in os.environ:
        os.environ["PYTHONUSERBASE"] = os.environ.pop(names.OWN_USER_BASE)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_PYTHON_PATH, os.environ.get("PYTHONPATH")]))
    for entry in os.environ.pop(names.OFFSETS, "").split():
        name, offset = entry.split("=")
        os.environ.setdefault(name, str(int(os.environ[names.INDEX]) + int(offset)))
    _start()
    site.USER_BASE = site.USER_SITE = None
    if os.path.isdir(site.getusersitepackages()):
        site.addsitedir(site.getusersitepackages())


def _start() -> None:
    environ = os.environ
    if names.HOOK_DIR not in environ or any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        return
    # Launchers and programs overwrite these, so keep what the first Python was given.
    for ours, theirs in (names.ADOPTED_ADDR, "MASTER_ADDR"), (names.MASTER_PORT, "MASTER_PORT"):
        if given := environ.get(theirs) or environ.get("PET_" + theirs):
            environ.setdefault(ours, given)
    sys.meta_path.insert(0, _Watcher())
    node = environ.get(names.NODE, "")
    announcer = _socket.socket(_socket.AF_UNIX)
    announcer.setblocking(False)
    try:
        announcer.connect(os.path.join(environ[names.HOOK_DIR], names.SOCKET))
        # Node names need no escaping, and importing json would take longer than all the rest.
        announcer.send(f'{{"op":"fact","kind":"hook","node":"{node}"}}\n'.encode(), _socket.MSG_NOSIGNAL)
    except OSError:
        pass  # only the roster's loss: a program that needs the sidecar will say so when it does
    finally:
        announcer.close()


class _Watcher:
    """An import finder that lets the others find a module, and has it patched once it has run."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _WATCHED or name in self._searching:
            return None
        import importlib.util

        self._searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        from . import patches

        patches.imported(module)
