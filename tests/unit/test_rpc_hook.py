"""The decisions of the hook's RPC cures. tests/rpc holds them against PyTorch."""

from types import SimpleNamespace

import pytest

from rallypoint_hook import rpc
from rallypoint_hook.names import RPC_CHANNELS, RPC_MAX_CONCURRENT_DIALS
from rallypoint_hook.rpc_descriptors import Peers, Wiring, needed, shortage
from rallypoint_hook.rpc_hosts import routed_interface

DEFAULT, LEAN = Wiring(None, None), Wiring(["uv"], ["basic"])
PODS = Peers(on_this_host=0, elsewhere=99)


def test_no_warning_while_the_descriptors_fit():
    need = 10 + needed(DEFAULT, PODS)
    assert shortage("ps", DEFAULT, PODS, 10, limit=need) is None
    assert f"ps needs about {need} file descriptors for 100 ranks" in shortage(
        "ps", DEFAULT, PODS, 10, limit=need - 1
    )


@pytest.mark.parametrize(
    ("wiring", "limit", "advice"),
    [
        (DEFAULT, 1024, "or set spec.rpc to {transports: [uv], channels: [basic]}"),
        (DEFAULT, 256, "even setting spec.rpc"),
        (LEAN, 256, "no spec.rpc setting needs fewer"),
    ],
)
def test_a_setting_is_recommended_only_if_it_is_enough(wiring, limit, advice):
    assert advice in shortage("ps", wiring, PODS, 10, limit)


def test_shared_memory_costs_nothing_for_peers_on_other_hosts():
    assert needed(Wiring(["shm", "uv"], ["cma", "basic"]), PODS) == needed(LEAN, PODS)


def route(interface, destination, mask):
    return f"{interface}\t{destination}\t00000000\t0001\t0\t0\t0\t{mask}\t0\t0\t0"


@pytest.mark.parametrize(
    ("routes", "interface"),
    [
        ([], None),
        ([route("eth0", "00004D0A", "00FFFFFF")], "eth0"),
        ([route("net1", "00004E0A", "00FFFFFF"), route("eth0", "00000000", "00000000")], "eth0"),
        ([route("net1", "00004E0A", "00FFFFFF"), route("eth0", "00004D0A", "00FFFFFF")], None),
        ([route("eth0", "00000000", "00000000"), route("eth1", "00000000", "00000000")], None),
        ([route("tun0", "00000000", "00000080"), route("eth0", "00000000", "00000000")], "eth0"),
    ],
)
def test_an_interface_is_chosen_only_when_the_routes_leave_no_doubt(routes, interface):
    assert routed_interface("\n".join(["Iface\tDestination\tGateway", *routes])) == interface


@pytest.mark.parametrize(
    ("text", "names"), [("", None), ("cma,basic", ["cma", "basic"]), (" cma, basic,\n", ["cma", "basic"])]
)
def test_lists_are_read_as_people_type_them(monkeypatch, text, names):
    monkeypatch.setenv(RPC_CHANNELS, text)
    assert rpc.names_in(RPC_CHANNELS) == names


@pytest.mark.parametrize("text", ["0", "-4", "many", "1.5"])
def test_a_bad_window_is_refused_by_name(monkeypatch, text):
    monkeypatch.setenv(RPC_MAX_CONCURRENT_DIALS, text)
    with pytest.raises(ValueError, match=f"{RPC_MAX_CONCURRENT_DIALS} must be .* not '{text}'"):
        rpc.concurrent_dials()


def test_unknown_internals_get_a_warning_only_when_rpc_is_used(capsys):
    future_release = SimpleNamespace(init_rpc=lambda name: f"started {name}")
    rpc.install(future_release, report=None)
    assert not capsys.readouterr().err
    assert future_release.init_rpc("ps") == "started ps"
    assert capsys.readouterr().err.count("RPC starts without Rallypoint's cures") == 1
