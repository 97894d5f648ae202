"""Delivered as sitecustomize.py. That hides the user's own, so this runs it too, on any Python at all."""

import os
import sys

if sys.version_info >= (3, 8):  # noqa: UP036
    from rallypoint_hook import startup

    startup.start()

_folder = os.path.dirname(os.path.abspath(__file__))
_ours = sys.modules.pop("sitecustomize")
_places = [(_index, _path) for _index, _path in enumerate(sys.path) if os.path.abspath(_path) == _folder]
for _index, _path in _places:
    sys.path.remove(_path)
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
    for _index, _path in _places:
        sys.path.insert(_index, _path)
