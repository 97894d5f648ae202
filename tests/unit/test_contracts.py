"""What a reader does with messages of later releases, and with spoilt ones."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rallypoint_contracts import journal, lines, wire
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.shard_status import ShardStatus
from rallypoint_registrar.registrar import Registrar

UP = ["up", 1.5, "worker-0", "host"]
JOIN = ["join", 2.5, ["worker-0", "", "", 29500, False, "init_process_group", 1], [[7, 0, "family", 42]]]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["up", "join", "ended", "waits", "x"]),
    lambda inner: st.lists(inner, max_size=6),
)


def read(entry):
    skipped = []
    data = entry if isinstance(entry, bytes) else json.dumps(entry).encode()
    return journal.read_entry(data, skipped.append), [str(why) for why in skipped]


def test_further_fields_are_ignored_at_every_depth():
    longer = [*JOIN[:2], [*JOIN[2], "more"], [[*JOIN[3][0], {"more": 1}]], "more"]
    assert read(["s", [*UP, "more"], longer]) == read(["s", UP, JOIN])
    assert read(["s", UP, JOIN])[1] == []


@pytest.mark.parametrize("spoilt", [["up", 1], ["used", 3], ["later", 1], [], 7, None, [["up"]]])
def test_a_spoilt_event_costs_only_itself(spoilt):
    entry, skipped = read(["s", UP, spoilt, JOIN])
    assert entry == read(["s", UP, JOIN])[0]
    assert len(skipped) == 1


@pytest.mark.parametrize("data", [b"", b"\xff", b"{}", b"[]", b"[1]", b'["s",', b"[" * 100_000])
def test_a_spoilt_entry_is_skipped_with_the_reason(data):
    entry, [why] = read(data)
    assert entry == ("", [])
    assert why.startswith("a journal entry is unreadable: ")


@given(st.lists(ANY_JSON, max_size=4))
def test_no_entry_stops_the_registrar(events):
    registrar = Registrar(0)
    told = registrar.apply([read(["other", *events])[0], read(["s", UP, JOIN])[0]])
    assert told["s"] == [journal.Grant("s.1", [7])]


@pytest.mark.parametrize("up", [UP, ["up", {"in": "another form"}]])
def test_a_sidecar_of_a_later_version_is_dismissed_with_both_versions(up):
    entry, _ = read(["s", up, ["speaks", wire.VERSION + 1], JOIN])
    [verdict] = Registrar(0).apply([entry])["s"]
    assert isinstance(verdict, journal.Dismiss)
    assert f"version {wire.VERSION + 1}, and its reader only version {wire.VERSION}" in verdict.message


def test_a_document_or_a_line_of_a_later_version_is_refused_with_both_versions():
    later = json.dumps({"version": wire.VERSION + 1, "op": "other", "backlog": "other"}).encode()
    both = f"version {wire.VERSION + 1}, and its reader only version {wire.VERSION}"
    with pytest.raises(wire.Unreadable, match=both):
        wire.decode(later, ShardStatus, "/status")
    with pytest.raises(wire.Unreadable, match=both):
        lines.read_line(later)


def test_unknown_fields_of_a_document_and_of_a_line_are_ignored():
    status = {"backlog": 1, "attempt": None, "lost": False}
    assert wire.decode(json.dumps(status | {"more": 1}), ShardStatus, "/status") == status
    assert lines.read_line(b'{"op":"hello","process":"p","more":1}') == lines.HelloLine(process="p")


def test_an_exception_that_names_an_undecodable_file_reaches_the_roster():
    detail = lines.read_line(json.dumps({"op": "exit", "detail": "OSError: \udcff"}).encode()).detail
    ended = journal.Ended(3.0, "raised", detail, True, [7])
    registrar = Registrar(0)
    registrar.apply([read(["s", UP, JOIN])[0], read(journal.encode_entry("s", [ended]))[0]])
    roster = wire.decode(wire.encode(registrar.roster()), Roster, "the roster")
    assert [death["detail"] for death in roster["deaths"]] == ["OSError: \udcff"]
