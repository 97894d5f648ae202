"""Speed and peak memory of `rallypoint explain`, beside a Python loop that merely reads the same lines."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

STEP = "2026-03-01T10:00:00.123Z [rank{0}]: epoch 3 step {0} loss 0.{0} lr 3.0e-4 tokens/s 51234 norm 1.02\n"
ECHO = "[rank{0}]: RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:{0}.\n"
CAUSE = "DistStoreError: Timed out after 901 seconds waiting for clients. 61/64 clients joined.\n"
READ_LINES = "import sys\nfor line in open(sys.argv[1], errors='replace'): pass"


def measure(*command: str) -> tuple[float, int, bytes]:
    """CPU seconds, peak MiB and output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        usage = os.wait4(process.pid, 0)[2]
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, process.communicate()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * 10**6
    for name, line, total in (("training log", STEP, size), ("nothing but errors", ECHO, size // 20)):
        block = "".join(line.format(number) for number in range(1000)).encode()
        with tempfile.NamedTemporaryFile() as log:
            log.writelines([block] * (total // len(block)) + [CAUSE.encode()])
            log.flush()
            baseline = measure(sys.executable, "-c", READ_LINES, log.name)[0]
            seconds, peak, report = measure(
                str(Path(sys.executable).with_name("rallypoint")), "explain", log.name
            )
        assert b"Only 61 of 64" in report, report
        print(
            f"{name}, {total / 1e6:.0f} MB: {seconds:.1f} s of CPU ({total / 1e6 / seconds:.0f} MB/s, "
            f"{seconds / baseline:.1f} times the bare loop), peak {peak} MiB"
        )


if __name__ == "__main__":
    main()
