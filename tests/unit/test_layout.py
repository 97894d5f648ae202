"""The shape of the source tree, and the released Python names that must outlive changes to it."""

import ast
import dataclasses
import inspect
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

from rallypoint_common.moved import NEW_PATHS

ROOT = Path(__file__).parents[2]
# As released: each callable's arguments, or None for a value.
PUBLIC = {
    "rallypoint_sidecar.app:run_sidecar": "settings",
    "rallypoint_sidecar.app:SidecarSettings": "listen shards links metrics hook_dir node follow_attempts",
    "rallypoint_sidecar.sharded.link:LinkSettings": "attempt password outage_timeout client_name",
    "rallypoint_sidecar.address:Address": "host port",
    "rallypoint_sidecar.errors:SetupError": None,
    "rallypoint_sidecar.shard.app:run_shard": "settings metrics",
    "rallypoint_sidecar.shard.valkey:ShardSettings": "listen folder backlog password",
    "rallypoint_operator.worker_env:Role": "name nodes procs_per_node",
    "rallypoint_operator.diagnosis:STATUS_SCHEMA": None,
    "rallypoint_operator.diagnosis:Cause": None,
    "rallypoint_operator.diagnosis:Diagnosis": "status complete running hook verdict failure events",
    "rallypoint_operator.diagnosis:Event": "type reason message",
    "rallypoint_operator.diagnosis:Exit": "at code cause last_words",
    "rallypoint_operator.diagnosis:Observation": "roles workers roster attempt began store_problem "
    "pod_problem rendezvous_timeout uses_hook noun",
    "rallypoint_operator.diagnosis:Worker": "name role index host created scheduled started obstacle detail "
    "failure restarted succeeded",
    "rallypoint_operator.diagnosis:diagnose": "seen previous now",
    "rallypoint_operator.diagnosis:pod_record": "pod role index",
}


@pytest.mark.parametrize("place", PUBLIC)
def test_a_public_name_takes_its_released_arguments(place):
    module, name = place.split(":")
    found = getattr(import_module(module), name)
    if PUBLIC[place] is not None:
        released, parameters = PUBLIC[place].split(), list(inspect.signature(found).parameters.values())
        assert [parameter.name for parameter in parameters[: len(released)]] == released
        assert all(later.default is not later.empty for later in parameters[len(released) :])


def test_an_old_path_gives_the_module_itself():
    for old, new in NEW_PATHS.items():
        assert import_module(old) is import_module(new)
        assert import_module(new).__spec__.name == new


def test_an_old_package_offers_its_modules_and_no_others():
    from rallypoint_sidecar.sharded import link

    assert dataclasses.is_dataclass(link.LinkSettings)
    with pytest.raises(ModuleNotFoundError):
        import_module("rallypoint_sidecar.sharded.never_released")


def test_no_two_classes_share_a_name():
    files = [file for folder in ("cli", "operator", "sidecar") for file in (ROOT / folder).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
