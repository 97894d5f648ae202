import pytest

from rallypoint.logs.failed import as_lines, of_first_failure
from rallypoint_contracts import evidence, wire
from rallypoint_contracts.evidence import RankEvidence
from rallypoint_hook import output
from rallypoint_signals.evidence_log import EvidenceLog


def of(rank, how="raised", attempt=0, text="", **more):
    ending = {"node": f"worker-{rank}", "pid": 7, "rank": rank, "at": float(rank), "how": how, **more}
    return RankEvidence(attempt, ending, output=text)


def logged(heard, endings=()):
    written = []
    log = EvidenceLog(lambda: {"endings": endings}, written.append)
    for one in heard:
        log.hear(evidence.unpacked(evidence.packed(one)))
    return [one.ending["rank"] for one in written]


def test_the_log_takes_a_few_of_each_sort_however_many_fail():
    victims = [of(rank, excuse="peer") for rank in range(1000)]
    assert logged([*victims, *map(of, range(1000, 2000))]) == [0, 1000, 1001, 1002, 1003]


def test_a_job_that_ends_well_leaves_nothing_in_the_log():
    ended = [of(rank, "exited") for rank in range(8)]
    assert logged(ended) == []
    assert logged([ended[2], of(0, excuse="peer")]) == [0, 2]


def test_of_the_ranks_that_torchrun_stops_only_the_awaited_one_is_kept():
    stopped = [of(rank, "vanished", excuse="stopped") for rank in range(8)]
    assert logged(stopped, [{"how": "awaited", "rank": 5}]) == [5]


def test_the_rank_that_the_status_names_is_shown_and_no_other():
    kept = [of(1), of(2), of(3, attempt=1)]
    status = {"history": [{"attempt": 0, "rank": 2}, {"attempt": 1, "rank": 9}]}
    assert [of_first_failure(kept, status, attempt) for attempt in (0, 1)] == [kept[1], None]
    assert of_first_failure(kept, {}, 0) == kept[0]


def test_a_programs_output_forges_no_record_and_drives_no_terminal():
    forged = evidence.as_log_line(of(9))
    one = of(1, text=f"\x1bc\u2028\n{forged}\n\udcff")
    assert evidence.in_log(f"noise\n{evidence.as_log_line(one)}\n{forged[:40]}") == [one]
    assert "".join(as_lines(one)).replace("\n", "").isprintable()
    with pytest.raises(wire.Unreadable):
        evidence.unpacked(b"not evidence")


def test_the_ring_keeps_the_last_lines_and_one_state_of_a_progress_bar(tmp_path):
    memory = bytearray(16 + output.RING_BYTES)
    ring = output.Ring(memory)
    for text in ["x" * 100_000, *(f"\nstep {n} \u00e9" for n in range(5000)), "\n"]:
        ring.add(text)
    for percent in range(5000):
        ring.add(f"\rbar {percent}")
    (tmp_path / "ring").write_bytes(memory)
    with (tmp_path / "ring").open() as file:
        kept = output.read(file.fileno())
    assert kept.endswith("step 4998 \u00e9\nstep 4999 \u00e9\nbar 4999")
    assert 4000 > len(kept) > 3500
