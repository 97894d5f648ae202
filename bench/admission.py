"""Times admissions on one `rallypoint webhook` over HTTPS, and fails if the p99 is 100 ms or more.

Unlabelled pods take the same path but need no work, so they show what HTTPS and this client cost.
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.admissions import indexed_pod, review, start_webhook
from support.processes import Services

LIMIT_MS = 100


def training_pod(index, labelled):
    """With as many variables and mounts as a GPU job has, and annotations that differ from job to job."""
    job = index // 16
    options = {"rallypoint.dev/shards": str(1 + job % 64), "rallypoint.dev/rpc-transports": "uv"}
    pod = indexed_pod(index % 16, options, owner=f"train-{job}", uid=f"uid-{job}")
    pod["spec"]["volumes"] = [{"name": f"data-{n}", "emptyDir": {}} for n in range(10)]
    pod["spec"]["containers"][0] |= {
        "env": [{"name": f"VARIABLE_{n}", "value": "x" * 40} for n in range(50)],
        "volumeMounts": [{"name": f"data-{n}", "mountPath": f"/data/{n}"} for n in range(10)],
    }
    if not labelled:
        pod["metadata"]["labels"] = {}
    return pod


async def measure(webhook, admissions, at_a_time, labelled):
    """Each admission's milliseconds, with the TLS handshakes of the first ones."""
    bodies = iter([json.dumps(review(training_pod(index, labelled))) for index in range(admissions)])
    times = []

    async def client(session):
        for body in bodies:
            began = time.perf_counter()
            async with session.post(webhook.url, data=body, ssl=webhook.trust) as reply:
                response = (await reply.json())["response"]
            times.append(1000 * (time.perf_counter() - began))
            assert response["allowed"] and ("patch" in response) == labelled, response

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        await asyncio.gather(*(client(session) for _ in range(at_a_time)))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--admissions", type=int, default=1000)
    parser.add_argument("--at-a-time", type=int, default=10)
    flags, p99 = parser.parse_args(), {}
    print(f"{flags.admissions} admissions, {flags.at_a_time} at a time\n{'':12}  p50 ms  p99 ms  max ms")
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        webhook = start_webhook(services)
        for name in "injected", "unlabelled":
            times = asyncio.run(measure(webhook, flags.admissions, flags.at_a_time, name == "injected"))
            p99[name] = statistics.quantiles(times, n=100, method="inclusive")[-1]
            print(f"{name:12}{statistics.median(times):8.1f}{p99[name]:8.1f}{max(times):8.1f}")
    print(f"injected / unlabelled at p99: {p99['injected'] / p99['unlabelled']:.1f}")
    if p99["injected"] >= LIMIT_MS:
        sys.exit(f"the p99 is not under {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
