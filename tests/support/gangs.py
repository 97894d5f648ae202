"""Plays a whole gang to a real registrar, and shows the diagnosis the roster as it comes over the wire."""

import hashlib
import random

from rallypoint_contracts import journal, wire
from rallypoint_contracts.roster import Roster
from rallypoint_operator.diagnosis import Observation, Worker
from rallypoint_operator.worker_env import Role
from rallypoint_registrar.registrar import Registrar
from support.rosters import T0


def _noise(index, length):
    return hashlib.sha256(b"%d" % index).hexdigest()[:length]


NAMINGS = {
    "numbered": lambda pods, procs: [Role("worker", pods, procs)],
    "jobset": lambda pods, procs: [Role(f"workers-{index}", 1, procs) for index in range(pods)],
    "deployment": lambda pods, procs: [
        Role(f"llama-7d9f8b6c5d-{_noise(i, 10)}", 1, procs) for i in range(pods)
    ],
    "longest": lambda pods, procs: [Role(_noise(index, 63), 1, procs) for index in range(pods)],
}
_SINCE_THE_FIRST_RELEASE = {"bitmap", "node_index", "order", "silent_sidecars"}


def as_first_released(value):
    if isinstance(value, dict):
        return {
            key: as_first_released(one) for key, one in value.items() if key not in _SINCE_THE_FIRST_RELEASE
        }
    return list(map(as_first_released, value)) if isinstance(value, list) else value


class Gang:
    """Pods go by their number here. With `dealt`, they get their ranks in a random order, as under c10d."""

    def __init__(self, naming, pods, procs=1, dealt=False, unhooked=()):
        self.roles, self.procs, self.world = NAMINGS[naming](pods, procs), procs, pods * procs
        self.workers = [
            Worker(f"pod-{role.name}-{index}", role.name, index, "host", T0, T0 + 1, T0 + 3)
            for role in self.roles
            for index in range(role.nodes)
        ]
        self.nodes = [worker.roster_name for worker in self.workers]
        self._turns = random.Random(0).sample(range(pods), pods) if dealt else range(pods)
        self.registrar = Registrar(0)
        for pod, node in enumerate(self.nodes):
            self.send(pod, journal.Up(T0 + 2, node, f"host-{pod}"))
            if pod not in unhooked:
                self.report(pod, "hook")

    def send(self, pod, *events):
        self.registrar.apply([(f"s{pod}", list(events))])

    def report(self, pod, kind):
        self.send(pod, journal.Fact(T0 + 4, self.nodes[pod], kind, "its own words"))

    def ranks_of(self, pod):
        return range(self._turns[pod] * self.procs, (self._turns[pod] + 1) * self.procs)

    def join(self, pods, ranks=slice(None), port=1):
        for pod in pods:
            call = journal.Call(self.nodes[pod], "", "", port, False, "init_process_group", self.world)
            joiners = [
                journal.Joiner(self.ticket(rank, port), rank, f"f{rank}", 1) for rank in self.ranks_of(pod)
            ]
            self.send(pod, journal.Joining(T0 + 10, call, joiners[ranks]))

    def ticket(self, rank, port=1):
        return port * self.world + rank

    def launch(self, pods, expected=None):
        for pod in pods:
            size = expected or len(self.nodes)
            attach = journal.Attach(0, self.nodes[pod], "", "", 1, False, f"l{pod}", 1, False, 0, size, None)
            self.send(pod, journal.Attaching(T0 + 10, attach))

    def wait(self, pods, key):
        for pod in pods:
            wait = journal.ReportedWait(key, T0 + 11, list(self.ranks_of(pod)), [self.nodes[pod]])
            self.send(pod, journal.Waiting([wait]))

    def fall_silent(self, pod):
        self.registrar.apply([(journal.REGISTRAR, [journal.Absent(self.registrar.position, [f"s{pod}"])])])

    def all_but(self, pods):
        return sorted(set(range(len(self.nodes))).difference(pods))

    def seen(self, old_shard=False, **fields):
        roster = wire.decode(wire.encode(self.registrar.roster()), Roster, "the roster")
        return Observation(
            self.roles, self.workers, as_first_released(roster) if old_shard else roster, **fields
        )
