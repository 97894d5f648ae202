"""What Gloo and c10d say. The first match counts."""

from rallypoint.explain.rpc_signatures import NAME_THE_INTERFACE
from rallypoint.explain.signature import Signature, Weight, echo
from rallypoint_contracts.victim_errors import VictimError

_EMPTY_STORE = "Give every attempt an empty store (Rallypoint does)."
_COMPARE_RANKS = "Compare RANK and WORLD_SIZE across all processes."
_SAME_CALLS = "Make every rank call the same collectives in the same order, with the same shapes."
_FIND_THE_FIRST = "Find the rank that exited first, and read its exit status and the end of its log."

SIGNATURES = (
    Signature(
        "gloo-no-such-interface", "backend", Weight.CAUSE, "Unable to find address for",
        r"Unable to find address for: (?P<interface>[\w.@:-]*)",
        "GLOO_SOCKET_IFNAME names {interface}, an interface that does not exist or has no address.",
        "Set GLOO_SOCKET_IFNAME to an interface that exists where the rank runs (see `ip address`).",
    ),
    Signature(
        "gloo-hostname-unresolved", "backend", Weight.WARNING, "Unable to resolve hostname",
        r"Unable to resolve hostname to a \(local\) address",
        "The host name does not resolve, so Gloo offers its peers a loopback address, which other hosts "
        "cannot reach.",
        NAME_THE_INTERFACE,
        leads_to=("gloo-refused-loopback", "gloo-refused", "gloo-never-dialled", "gloo-no-reason"),
    ),
    Signature(
        "gloo-mixed-families", "backend", Weight.CAUSE, "ss_family",
        r"ss1\.ss_family == ss2\.ss_family",
        "Some ranks chose an IPv4 address and others an IPv6 address.",
        NAME_THE_INTERFACE,
    ),
    Signature(
        "gloo-retrying", "backend", Weight.WARNING, "gloo/",
        r"failed to connect, willRetry=1",
        "Gloo could not reach a peer, and tried again.",
        "Nothing, if the job went on. Otherwise check the address that the message calls remote.",
    ),
    Signature(
        "gloo-refused-loopback", "backend", Weight.SYMPTOM, "gloo/",
        r"Connection refused.{0,80}?\[(?:127\.[\d.]+|::1)\]"
        r"|connect \[(?:127\.[\d.]+|::1)\]:\d+: Connection refused",
        "A peer's host name resolves to loopback, so other hosts dial themselves. On a single host, the "
        "address is a stale one that an earlier attempt left in the store.",
        f"{NAME_THE_INTERFACE} {_EMPTY_STORE}",
    ),
    Signature(
        "gloo-refused", "backend", Weight.SYMPTOM, "gloo/",
        r"Connection refused",
        "Nothing listens at a peer's address: the peer has died, or the address is a stale one that an "
        "earlier attempt left in the store.",
        f"Read that peer's log. {_EMPTY_STORE}",
    ),
    Signature(
        "gloo-unreachable", "backend", Weight.CAUSE, "gloo/",
        r"No route to host|Network is unreachable",
        "A peer's host name resolves to an interface that this host cannot reach.",
        NAME_THE_INTERFACE,
    ),
    Signature(
        "gloo-never-dialled", "backend", Weight.SYMPTOM, "gloo/",
        r"Connect timeout",
        "A peer never dialled this rank. Either the ranks disagree on WORLD_SIZE, or the store holds the "
        "addresses of an earlier attempt. Gloo reports it after five times the timeout.",
        f"Make WORLD_SIZE the same everywhere. {_EMPTY_STORE}",
    ),
    Signature(
        "gloo-recv-timeout", "backend", Weight.SYMPTOM, "Timed out waiting",
        r"Timed out waiting \d+ ?ms for recv operation",
        "A peer did not take part in a collective. If this is the first one, the ranks disagree on "
        "WORLD_SIZE or two processes share a RANK, which init does not notice. Later, a rank is stuck or "
        "slow.",
        _COMPARE_RANKS,
    ),
    Signature(
        "gloo-send-timeout", "backend", Weight.SYMPTOM, "Timed out waiting",
        r"Timed out waiting \d+ ?ms for send operation",
        "A peer did not take part in a collective. If this is the first one, some rank has a smaller "
        "WORLD_SIZE. Later, a rank is stuck or slow.",
        _COMPARE_RANKS,
    ),
    echo(
        VictimError.GLOO_PEER_CLOSED, "backend",
        "Another rank has exited. The address in the message may be that of another victim, not of the rank "
        "that failed first.",
        _FIND_THE_FIRST,
    ),
    echo(
        VictimError.GLOO_PEER_RESET, "backend",
        "A peer died, for example because it ran out of file descriptors.",
        _FIND_THE_FIRST,
    ),
    Signature(
        "gloo-no-reason", "backend", Weight.SYMPTOM, "connectFullMesh failed",
        r"connectFullMesh failed with .{0,300}\] no error",
        "Gloo could not connect to a peer, and this release does not say why. It happens when a peer's host "
        "name resolves to loopback.",
        NAME_THE_INTERFACE,
    ),
    Signature(
        "barrier-missed", "program", Weight.SYMPTOM, "monitoredBarrier",
        r"Ranks? (?P<culprit>\d{1,7}(?:, \d{1,7}){0,20}) failed to pass monitoredBarrier",
        "Rank {culprit} did not reach a monitored barrier in time: it is stuck, slow or has died.",
        "Read the end of its log.",
    ),
    Signature(
        "collectives-differ", "program", Weight.CAUSE, "Detected mismatch", r"mismatch between collectives",
        "The ranks called different collectives, or passed different shapes.", _SAME_CALLS, shared=True,
    ),
    Signature(
        "collectives-differ", "program", Weight.CAUSE, "preamble.length",
        r"op\.preamble\.length <= op\.nbytes",
        "A peer sent more than this rank expected: they called different collectives, or passed different "
        "shapes.",
        _SAME_CALLS, shared=True, ends_with=-6,
    ),
)  # fmt: skip
