"""'too many open files': the leader holds dozens of descriptors for each peer."""

import re

import pytest

from rallypoint_operator.worker_env import Rpc
from support.jobs import Job, torch_release
from support.rpc_groups import findings, group, output_of_failure, run_on_one_host

# What TensorPipe picks by itself between pods, where it can share no memory.
AS_ACROSS_PODS = "--transports uv --channels mpt_uv basic"


def saved_by_release():
    """With mpt_uv among its channels, 1.13 needs so many descriptors fewer than later releases."""
    return 32 if torch_release() < (2, 0) else 0


def last_words_on_stock_pytorch(ranks, flags):
    """In one run of six, two of the leader's threads throw at once and abort it before either says why."""
    for _ in range(8):
        with Job(None, nodes=1, procs=ranks) as stock:
            output = output_of_failure(stock, group(ranks, flags)).lower()
        cut_short = "terminate called recursively" in output and "too many open files" not in output
        if not cut_short:
            break
    return output


@pytest.mark.parametrize(
    ("wiring", "symptom"),
    [
        pytest.param(AS_ACROSS_PODS, "too many open files", id="as-across-pods"),
        pytest.param("", "too many open files|bad file descriptor", id="one-host", marks=pytest.mark.full),
    ],
)
def test_24_ranks_start_with_a_soft_limit_of_1024(shared_shards, wiring, symptom):
    flags = f"--soft-limit 1024 {wiring}"
    ranks = 25 if saved_by_release() else 24
    assert re.search(symptom, last_words_on_stock_pytorch(ranks, flags))
    assert run_on_one_host(shared_shards, ranks, f"{flags} --await-descriptors 1025")["descriptors"] > 1024


def test_a_hard_limit_that_is_too_low_is_explained_before_the_crash_and_the_advice_works(shared_shards):
    too_few = "--hard-limit 400"
    with Job(shared_shards, nodes=1, procs=8) as job:
        output = output_of_failure(job, group(8, too_few))
        (finding,) = findings(job, "descriptor_limit")
    warning = re.search(
        r"the RPC leader 'ps' needs about (\d+) file descriptors for 8 ranks, but its hard limit is 400.*"
        r"spec.rpc to \{transports: \[uv\], channels: \[basic\]\}, which needs about (\d+)",
        output,
    )
    assert warning
    assert warning[0] in finding["detail"]
    assert warning.start() < output.index("tensorpipe/")

    ample = run_on_one_host(shared_shards, 8)
    advised = run_on_one_host(shared_shards, 8, too_few, rpc=Rpc(transports=["uv"], channels=["basic"]))
    assert int(warning[1]) == pytest.approx(ample["descriptors"] + saved_by_release(), abs=30)
    assert int(warning[2]) == pytest.approx(advised["descriptors"], abs=30)
