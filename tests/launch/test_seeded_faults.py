"""A job that restarts in place ends with the weights of an undisturbed run. No operator runs here."""

import pytest

from support import faults
from support.jobs import PYTHON
from support.supervised import SupervisedGang

FULL = [pytest.mark.full, pytest.mark.timeout(3000)]
KINDS = tuple(kind for kind in faults.CAUSES if kind != "operator down")


@pytest.mark.needs_torch(2, 3)
@pytest.mark.parametrize(
    ("launcher", "seed", "count"),
    [
        ("python", 0, len(KINDS)),
        pytest.param("python", 1, 20, marks=FULL),
        pytest.param("torchrun", 2, 20, marks=FULL),
    ],
)
def test_the_weights_are_those_of_an_undisturbed_run(tmp_path, launcher, seed, count):
    schedule = faults.schedule(seed, count, KINDS)
    steps = faults.prepare(tmp_path, schedule)
    command = [launcher, tmp_path / "faulty.py"]
    with SupervisedGang(
        command, faults.NODES, spares=1, shards=2, stall_timeout=faults.STALL_TIMEOUT
    ) as gang:
        restarts = faults.inflict(gang, tmp_path, schedule)
        weights = faults.weights_in(gang.finish())
        assert [(one.mishap.cause, one.failure.get("rank")) for one in gang.ledger().endings] == restarts
    assert weights == [faults.undisturbed(tmp_path, steps, PYTHON)] * faults.NODES
    assert not (tmp_path / "overlap").exists()
    assert not (tmp_path / "stale keys").exists()
