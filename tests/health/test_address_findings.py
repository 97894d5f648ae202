"""Bad addresses are found as ranks join, while Gloo has yet to try them: the third rank never starts."""

import time
from pathlib import Path

import pytest

from rallypoint_operator.diagnosis import Observation, diagnose
from support.jobs import Job
from support.pods import Pods

MISHAP = Path(__file__).with_name("mishap.py")


@pytest.mark.parametrize(
    ("addresses", "expected"),
    [
        (
            {"pod0": "127.0.1.1"},
            {
                "LoopbackHostname": "node-0: the host name pod0",
                "UnresolvableHostname": "node-1: the host name pod1",
            },
        ),
        ({"pod0": "10.77.0.1", "pod1": "fd00::2"}, {"MixedIpFamilies": "IPv6"}),
    ],
    ids=["loopback and unresolvable", "IPv4 and IPv6"],
)
def test_bad_addresses_are_named(addresses, expected):
    with Pods(3) as pods, Job(pods.shards, nodes=3, **pods.job_options) as job:
        pods.resolve(addresses)
        if "pod1" in addresses:
            pods.shell(1, f"ip addr add {addresses['pod1']}/64 dev eth0 nodad")
        for index in (0, 1):
            job.start(index, ["python", MISHAP, "none"])
        roster = job.await_roster(lambda roster: len(roster["findings"]) >= len(expected) and roster)
    status = diagnose(Observation([job.role], [], roster, job.attempt), {}, time.time()).status
    found = {finding["kind"]: finding["message"] for finding in status["findings"]}
    assert found.keys() == expected.keys()
    assert all(words in found[kind] for kind, words in expected.items())
    assert status["findings"][0]["message"] in status["message"]
