"""The start-up benchmark runs, and counts what it says that it counts."""

import subprocess
import sys
from itertools import product

import pytest

from bench.startup import tier
from bench.startup.meter import Meter, Spent
from bench.startup.model import CostModel, fit
from bench.startup.publish import with_tables
from bench.startup.report import Report
from bench.startup.workloads import Evidence

BRIEF = tier.Plan(barriers=1, settle=0.1, idle=0.1)
_BURNER = """
import os, sys, time
def burn():
    while time.process_time() < 0.2:
        pass
print(flush=True)
sys.stdin.readline()
if os.fork() == 0:
    burn()
    os._exit(0)
os.wait()
if os.fork() == 0:
    burn()
    print(flush=True)
sys.stdin.read()
"""


def test_a_job_runs_through_real_sidecars_and_shards_and_relays_share_its_links():
    pods, shards = 48, 3
    direct, relayed = (tier.on_rallypoint(tier.Shape(pods, shards, via), BRIEF) for via in (False, True))
    assert direct.descriptors > pods
    assert direct.descriptors - relayed.descriptors == pytest.approx(pods - pods / shards, abs=8)
    assert set(relayed.init.cpu) == set(product(range(shards), ["main", "valkey-server"]))
    assert min(relayed.init.cpu.values()) > 0


def test_a_server_is_charged_for_its_children_alive_or_ended():
    with subprocess.Popen(
        [sys.executable, "-c", _BURNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as one:
        one.stdout.readline()
        meter = Meter([one.pid])
        one.stdin.write(b"\n")
        one.stdin.flush()
        one.stdout.readline()
        assert meter.spent().busiest_server == pytest.approx(0.4, abs=0.08)


def test_idle_cost_is_taken_off_each_process_in_proportion_to_the_time():
    spent = Spent(4, {(0, "main"): 3, (0, "valkey"): 3, (1, "main"): 5, (1, "valkey"): 1})
    net = spent.less_idle(Spent(2, {(0, "main"): 0.25, (1, "valkey"): 1}))
    assert (net.busiest_server, net.busiest_process) == (5.5, 5)
    assert net.parts_of(1) == {"main": 5, "valkey": 0}


@pytest.mark.parametrize(
    "other",
    [Evidence({b"add": [1]}), Evidence({b"add": [2]}, first_woken={0: 4.0})],
    ids=["doubled", "early"],
)
def test_ranks_of_different_processes_are_checked_against_each_other(other):
    one = Evidence({b"add": [1]}, released={0: 5.0}, first_woken={0: 6.0})
    Evidence.together([one, Evidence({b"add": [2]}, first_woken={0: 5.5})]).verify(ranks=2)
    with pytest.raises(AssertionError):
        Evidence.together([one, other]).verify(ranks=2)


def test_a_missed_floor_fails_the_run_only_at_its_own_shape():
    report = Report()
    report.figure("barrier", 3, "", judged=False)
    report.figure("init", 5, "")
    report.figure("add", 1.4, "")
    report.figure("get", 2.6, "")
    assert [row["verdict"] for row in report.figures.values()] == ["other shape", "met", "goal met", "MISSED"]
    assert report.missed == ["Time of one get"]


def test_the_model_finds_each_message_s_cost_and_none_below_zero():
    true, sizes = CostModel(3e-4, 1e-3, 2e-6, 0.01), [(128, 2), (512, 2), (128, 16), (512, 16), (1024, 8)]
    assert fit({size: true.predict(*size) for size in sizes}) == pytest.approx(true)
    assert min(fit({size: true._replace(peer=-1e-4).predict(*size) for size in sizes})) == 0


def test_publishing_replaces_only_the_tables_that_were_measured():
    page = "<!-- bench: One -->\nold\n<!-- end -->\ntext\n<!-- bench: Two -->\nold\n<!-- end -->\n"
    filled = with_tables(page, {"figures": {}, "tables": {"One": [{"stock_ms": 1234.5}]}})
    assert filled == page.replace("old", "| Stock ms |\n|---|\n| 1,234 |", 1)
