"""How a container with no `command` loads the hook: from a .pth file under PYTHONUSERBASE."""

import os
import site
import sys

from . import names, startup

_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def load() -> None:
    """Our PYTHONUSERBASE hides the user's own site, so put that back."""
    sys.path.remove(_FOLDER)
    del os.environ["PYTHONUSERBASE"]
    if names.OWN_USER_BASE in os.environ:
        os.environ["PYTHONUSERBASE"] = os.environ.pop(names.OWN_USER_BASE)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_FOLDER, os.environ.get("PYTHONPATH")]))
    for entry in os.environ.pop(names.OFFSETS, "").split():
        name, offset = entry.split("=")
        os.environ.setdefault(name, str(int(os.environ[names.INDEX]) + int(offset)))
    startup.start()
    site.USER_BASE = site.USER_SITE = None
    if os.path.isdir(site.getusersitepackages()):
        site.addsitedir(site.getusersitepackages())
