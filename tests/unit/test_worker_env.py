from dataclasses import replace

import pytest

from rallypoint_operator.worker_env import (
    JobShape,
    Role,
    Rpc,
    hook_variables,
    worker_variables,
    wrap_container,
)

SERVERS, TRAINERS = Role("server", 2, 4), Role("trainer", 3, 1)
GANG = JobShape([SERVERS, TRAINERS], "job-0.job")


def test_roles_are_ranked_in_order():
    server, trainer = worker_variables(GANG, SERVERS, 1), worker_variables(GANG, TRAINERS, 2)
    assert [server[name] for name in ("NODE_RANK", "PET_NPROC_PER_NODE", "WORLD_SIZE")] == ["1", "4", "11"]
    assert "RANK" not in server
    assert [trainer[name] for name in ("PET_NODE_RANK", "PET_NNODES", "RANK")] == ["4", "5", "10"]


def test_environment_mode_points_at_loopback_and_leaves_the_command_alone():
    variables = worker_variables(replace(GANG, connect="Environment"), SERVERS, None)
    assert (variables["MASTER_ADDR"], variables["TORCHELASTIC_USE_AGENT_STORE"]) == ("127.0.0.1", "True")
    assert wrap_container({"command": ["python"]}, variables)["command"] == ["python"]


def test_only_chosen_rpc_settings_are_passed_on():
    assert hook_variables(Rpc(channels=["basic", "cma"])) == {
        "RALLYPOINT_HOOK_DIR": "/rallypoint",
        "RALLYPOINT_RPC_CHANNELS": "basic,cma",
    }


def test_a_containers_own_variables_win_and_come_last():
    own = [{"name": "MASTER_PORT", "value": "1"}, {"name": "MINE", "value": "$(NODE_RANK)"}]
    env = wrap_container({"command": ["python"], "env": own}, worker_variables(GANG, SERVERS, None))["env"]
    assert env[-2:] == own
    assert [entry["name"] for entry in env].count("MASTER_PORT") == 1


@pytest.mark.parametrize(
    "container", [{"command": ["python"]}, {}, {"env": [{"name": "PYTHONUSERBASE", "value": "/own"}]}]
)
def test_wrapping_twice_changes_nothing(container):
    variables = worker_variables(GANG, TRAINERS, None)
    once = wrap_container(container, variables)
    assert once != container
    assert wrap_container(once, variables) == once
