"""What the hook adds to the start of a Python that never imports torch.distributed."""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rallypoint_operator.worker_env import Rpc, hook_variables, process_environment
from support.processes import Services

PAIRS = 100
LIMIT_MS = 10


def start_ms(environment: dict[str, str]) -> float:
    """CPU time, which a busy machine disturbs less than wall time. The hook never waits."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", "pass"], env=environment, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def main() -> None:
    # Workers cannot write to the hook's folder, so it is compiled at every start.
    plain = {"PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        hook_dir = Path(folder, "hook")
        services.sidecar((), "--hook-dir", hook_dir).ready()
        hooked = process_environment(plain, hook_variables(Rpc(), str(hook_dir)))
        pairs = [(start_ms(plain), start_ms(hooked)) for _ in range(PAIRS)]
    base = statistics.median(without for without, _ in pairs)
    added = statistics.median(with_hook - without for without, with_hook in pairs)
    print(f"python -c pass: {base:.1f} ms; the hook adds {added:.1f} ms ({1 + added / base:.2f}x)")
    if added >= LIMIT_MS:
        sys.exit(f"that is not under {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
