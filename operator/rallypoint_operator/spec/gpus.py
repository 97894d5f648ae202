"""What a container's resources say of its GPUs."""

import re

from rallypoint_operator.names import Json

_ANY_SHARE = re.compile("gpu|/mig-")


def asks_for_gpus(container: Json) -> bool:
    return any(_ANY_SHARE.search(name) and str(amount) != "0" for name, amount in _limits(container).items())


def gpu_count(container: Json) -> int:
    """Whole devices, such as nvidia.com/gpu and amd.com/gpu."""
    amounts = [str(amount) for name, amount in _limits(container).items() if name.endswith("/gpu")]
    return sum(int(amount) for amount in amounts if re.fullmatch("[0-9]{1,3}", amount))


def _limits(container: Json) -> Json:
    return (container.get("resources") or {}).get("limits") or {}
