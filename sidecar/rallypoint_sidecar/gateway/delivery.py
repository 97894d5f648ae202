"""Writes the hook, and what starts it, into the folder that a sidecar shares with its workers."""

from importlib import resources
from pathlib import Path

from rallypoint_hook import names
from rallypoint_supervisor import names as supervisor_names

BUSYBOX = Path("/usr/bin/busybox")
_PYTHONS = [f"python3.{minor}{threading}" for minor in range(8, 20) for threading in ("", "t")]
_PTH = (
    "import os, site, sys; "
    f"sys.path.insert(0, os.path.join(os.path.dirname(site.USER_BASE), {names.PYTHON_PATH!r})); "
    "import rallypoint_hook.user_base; rallypoint_hook.user_base.load()\n"
)


def deliver(folder: Path) -> None:
    python = folder / names.PYTHON_PATH
    files = {
        python / "rallypoint_hook" / source.name: source.read_bytes()
        for source in resources.files("rallypoint_hook").iterdir()
        if source.name.endswith(".py")
    }
    files[python / "sitecustomize.py"] = files.pop(python / "rallypoint_hook" / "site_entry.py")
    for version in _PYTHONS:
        files[folder / names.USER_BASE / "lib" / version / "site-packages" / "rallypoint.pth"] = _PTH.encode()
    for script in names.START_SCRIPT, names.INIT_SCRIPT:
        files[folder / script] = resources.files(__package__).joinpath(script).read_bytes()
    if BUSYBOX.exists():
        files[folder / names.SHELL] = BUSYBOX.read_bytes()
    for path, content in files.items():
        _write(path, content)


def deliver_supervisor(folder: Path) -> None:
    """Apart from the hook, so that it is not on the program's PYTHONPATH."""
    library = folder / supervisor_names.LIBRARY / "rallypoint_supervisor"
    for source in resources.files("rallypoint_supervisor").iterdir():
        if source.is_file():
            _write((library if source.name.endswith(".py") else folder) / source.name, source.read_bytes())


def _write(path: Path, content: bytes) -> None:
    """Readable by any UID whatever the umask, and atomic, since a sidecar may restart beside workers."""
    for parent in reversed(path.parents):
        if not parent.exists():
            parent.mkdir()
            parent.chmod(0o755)
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.chmod(0o755 if path.name == names.SHELL else 0o644)
    draft.replace(path)
