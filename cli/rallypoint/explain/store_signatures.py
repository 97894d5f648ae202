"""What the TCPStore, torchrun and Rallypoint's hook say. The first match counts."""

from rallypoint.explain.signature import Signature, Weight, echo
from rallypoint_contracts.victim_errors import GLOO_KEY_TIMEOUT, VictimError

_MORE_DESCRIPTORS = "Raise the soft RLIMIT_NOFILE (ulimit -n) of the process that hosts the store."
_FIND_THE_ABSENT = "Find the rank that did not start. `rallypoint status` names it in a Rallypoint job."

SIGNATURES = (
    Signature(
        "rallypoint-membership", "store", Weight.CAUSE, "rallypoint: ",
        r"rallypoint: (?P<what>duplicate .+|ranks disagree on the world size.+|rank -?\d+ .+ out of range.+)",
        "Rallypoint refused a rank: {what}",
        "Give every process its own RANK, from 0 to WORLD_SIZE - 1, and all of them the same WORLD_SIZE.",
    ),
    Signature(
        "rallypoint-missing", "store", Weight.SYMPTOM, "rallypoint: ",
        r"rallypoint: (?:.*?timed out )?waiting for (?P<who>(?:ranks?|the launcher of nodes?) [\d,.-]+)",
        "Init could not finish without {who}.",
        "Read the log there. `rallypoint status` names the pod and the cause.",
    ),
    Signature(
        "rallypoint-unhooked", "store", Weight.CAUSE, "rallypoint: ",
        r"a process without the hook uses port",
        "Some ranks have Rallypoint's hook and others use PyTorch's own store, so they can never meet.",
        "Give every worker container a `command`, keep PYTHONPATH, and avoid python -I, -E and -S.",
    ),
    Signature(
        "rallypoint-out-of-reach", "network", Weight.SYMPTOM, "rallypoint: ",
        r"rallypoint: timed out(?:: the sidecar|, and the registrar).* does not answer",
        "Rallypoint's sidecar, or the store behind it, did not answer.",
        "Read the log of the container `rallypoint`, and the StoreReady line of `rallypoint status`.",
    ),
    Signature(
        "store-port-taken", "network", Weight.CAUSE, "The server socket has failed",
        r"failed to listen.*(?:EADDRINUSE|[Aa]ddress already in use)",
        "MASTER_PORT is taken: by a second rank 0, by an earlier rank 0 that is still exiting, or by a "
        "sidecar or another program.",
        "Start only one rank 0, on a free port. If an external store holds the port, set "
        "TORCHELASTIC_USE_AGENT_STORE=True.",
    ),
    Signature(
        "store-small-backlog", "network", Weight.WARNING, "but somaxconn is",
        r"Starting store with (?P<workers>\d+) workers but somaxconn is (?P<backlog>\d+)",
        "net.core.somaxconn ({backlog}) is below the world size ({workers}). Start-up gets slower, but "
        "usually succeeds.",
        "Raise net.core.somaxconn where the store runs.",
    ),
    Signature(
        "store-connect-retried", "network", Weight.WARNING, "TCP client failed to",
        r"TCP client failed to connect/validate.*retrying.*(?:reset by peer|Broken pipe|got 0 bytes)",
        "The store dropped a new connection. Either its accept queue overflowed (ListenOverflows rises, and "
        "retries succeed), or it is out of file descriptors (the counter stays 0, and retries fail).",
        "Check ListenOverflows on the store's host, then raise net.core.somaxconn or the store's "
        "RLIMIT_NOFILE.",
    ),
    Signature(
        "store-name-unresolved", "network", Weight.WARNING, "gai error",
        r"network addresses of \((?P<host>[^,]{1,253}), \d+\) cannot be retrieved",
        "The store's host name, {host}, did not resolve. A pod's name appears only once that pod runs.",
        "Check MASTER_ADDR, and that its headless Service exists and publishes addresses that are not ready.",
        leads_to=("store-absent",),
    ),
    Signature(
        "store-clients-missing", "store", Weight.SYMPTOM, "clients joined",
        r"(?P<joined>\d+)/(?P<world>\d+) clients joined",
        "Only {joined} of {world} ranks connected to the store. PyTorch does not say which never did.",
        _FIND_THE_ABSENT,
    ),
    Signature(
        "store-barrier-timeout", "store", Weight.SYMPTOM, "store based barrier",
        r"Timed out initializing process group in store based barrier",
        "Some rank never reached init, or the ranks disagree on WORLD_SIZE.",
        _FIND_THE_ABSENT,
    ),
    echo(
        VictimError.STORE_WAITING_FOR_RANK_0, "store",
        "Rank 0 did not publish its address. Most often it is healthy, and is itself waiting for a rank "
        "that never connected.",
        "Read the error of rank 0, then find the rank that did not start.",
    ),
    Signature(
        "store-waiting-for-rank", "store", Weight.SYMPTOM, "wait timeout after",
        GLOO_KEY_TIMEOUT + r"(?P<rank>\d+)(?![\w/])",
        "No process has RANK {rank}. Either another rank is duplicated, or rank {rank} never started, or "
        "this process has a larger WORLD_SIZE than a job of {rank} ranks.",
        "Compare RANK across all processes, and make WORLD_SIZE the same everywhere.",
    ),
    Signature(
        "store-key-never-set", "store", Weight.SYMPTOM, "wait timeout after",
        r"wait timeout after \d+ ?ms, keys: (?P<key>[^\s,]{1,200})",
        "Nobody wrote the key {key} in time.",
        "Find the rank that should write it, and see whether it is stuck or has exited.",
    ),
    Signature(
        "store-old-timeout", "store", Weight.SYMPTOM, "Socket Timeout",
        r"Socket Timeout",
        "A wait for a key in the store timed out, most often because a rank never reached init.",
        _FIND_THE_ABSENT,
    ),
    Signature(
        "store-absent", "network", Weight.SYMPTOM, "The client socket has",
        r"client socket has timed out after \w+ while trying to connect to \((?P<address>[^)]{1,270})\)",
        "Nothing serves the store at ({address}). Rank 0 never started or has died, or no rank hosts it "
        "because TORCHELASTIC_USE_AGENT_STORE=True meets a tcp:// address written into the script.",
        "Start the store at the address that the script really uses, and check that rank 0 runs.",
    ),
    Signature(
        "store-silent", "store", Weight.WARNING, "waitForInput",
        r"waitForInput: .*timed out after",
        "A wait in the store timed out. If no exception follows, the store's process is frozen, and the "
        "client will wait for ever.",
        "Watch the store from outside, and end the job when it stops answering.",
    ),
    echo(
        VictimError.STORE_GONE, "network",
        "The process that hosts the store has died, or has exited after waiting in vain for a missing rank.",
        "Read the exit status of rank 0 and the end of its log.",
    ),
    echo(
        VictimError.STORE_RESET, "network",
        "The store dropped the connection. Its server is out of file descriptors (about 1,000 clients fit "
        "under a limit of 1024), or it has exited.",
        _MORE_DESCRIPTORS + " If it has exited, read its log.",
    ),
    Signature(
        "torchrun-nodes-missing", "store", Weight.SYMPTOM, "Error",
        r"\.RendezvousTimeoutError\b",
        "Fewer launchers than --nnodes arrived at torchrun's rendezvous.",
        "Find the node that did not start, and check that all use the same --rdzv-id and --rdzv-endpoint.",
    ),
    echo(
        VictimError.TORCHRUN_CLOSED, "store",
        "The rendezvous was already closed: the job has ended elsewhere, or its --rdzv-id was used before.",
        "Use a new --rdzv-id, or an empty store, for each run.",
    ),
    echo(
        VictimError.TORCHRUN_STORE_GONE, "network",
        "torchrun cannot reach the node that hosts its rendezvous.",
        "Check --rdzv-endpoint, and read the log of the node that it names.",
    ),
    Signature(
        "variable-missing", "store", Weight.CAUSE, "Error",
        r"environment variable (?P<variable>\w+) expected, but not set",
        "The variable {variable} is not set.",
        "Start the program with torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.",
    ),
)  # fmt: skip
