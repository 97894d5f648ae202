"""How soon the second operator acts once the first is frozen or killed, on the test cluster.

A job is applied at the moment of the mishap, and the time runs until its workers' Job exists. Exits with 1 if
that takes over 20 s.

    make cluster && dev/cluster.sh exec sh -c '.venv/bin/python bench/takeover.py "$KUBECONFIG"'
"""

import argparse
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

LIMIT_SECONDS = 20

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("kubeconfig")
parser.add_argument("--runs", type=int, default=3)
options = parser.parse_args()
os.environ["RALLYPOINT_TEST_KUBECONFIG"] = options.kubeconfig
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import cluster  # noqa: E402


def one_run(mishap):
    system, namespace = cluster.Namespace(cluster.SYSTEM_NAMESPACE), cluster.Namespace.create("takeover")
    system.kubectl("rollout", "status", "deployment/rallypoint-operator", "--timeout=200s")
    process = cluster.operator_process(cluster.eventually(cluster.active_operator, "an active operator"))
    began = time.monotonic()
    os.kill(process, mishap)
    try:
        namespace.apply(cluster.djob("job", "join()"))
        cluster.eventually(lambda: namespace.job("job").children("Job"), "the other operator")
        return time.monotonic() - began
    finally:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGCONT)
        namespace.remove()


def main():
    slowest = 0
    for mishap in signal.SIGSTOP, signal.SIGKILL:
        times = [one_run(mishap) for _ in range(options.runs)]
        print(f"{mishap.name}: {', '.join(f'{one:.1f}' for one in times)} s")
        slowest = max(slowest, *times)
    return int(slowest > LIMIT_SECONDS)


sys.exit(main())
