import gzip
import io
import json
import os
import random
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner

from rallypoint.commands.explain import command
from rallypoint.explain.lines import BLOCK_BYTES
from rallypoint.explain.report import NOTHING, as_text
from rallypoint.explain.scan import scan
from rallypoint.explain.verdict import judge

# What PyTorch 2.13 (the last: 2.3) printed for provoked failures: class, words of the cause, message.
KNOWN = [
    row.split("\t") for row in (Path(__file__).parent / "data/pytorch-errors.tsv").read_text().splitlines()
]
HEALTHY = "[rank0]: step 10 loss 0.31\nUsing gloo; no Error so far\nValueError: handled, retrying\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9\n    raise KeyError\n'


def message(words):
    return next(text for _, _, text in KNOWN if words in text)


def explain(log):
    return as_text(judge(scan(io.BytesIO(log if isinstance(log, bytes) else log.encode()))), None)


def first_cause(log):
    return explain(log).partition("\n\n")[0]


DISGUISES = {
    "bare": lambda text: text,
    "rank": lambda text: f"[default3]:[rank11]: {text}\n",
    "kubectl": lambda text: f"[pod/llama-0-3/main] 2026-03-01T10:00:00.123456789Z {text}\n",
    "cri": lambda text: f"2026-03-01T10:00:00.1+01:00 stderr F {text}\r\n",
    "docker": lambda text: json.dumps({"log": f"\x1b[31m{text}\x1b[0m\n", "stream": "stderr"}) + "\n",
    "colours": lambda text: re.sub(r"\w+", "\x1b[1;35m\\g<0>\x1b[0m", text) + "\r\n",
    "progress bar": lambda text: f" 10%|##   |\r 20%|###  |\r{text}\r 30%|#### |",
    "stray bytes": lambda text: b"\xff\xfe\0\x80 " + text.encode() + b" \xc3\0\n",
    "web page": lambda text: text.replace(" ", "\xa0"),
    "utf-16": lambda text: f"start\r\n{text}\r\n".encode("utf-16"),
    "other build": lambda text: re.sub(r"(gloo|tensorpipe)(/[\w/.]+):\d+", r"/src/third_party/\1\2:7", text),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_explains_every_known_message(disguise):
    assert len(KNOWN) == 39
    for error_class, words, text in KNOWN:
        report = explain(DISGUISES[disguise](text))
        assert f"Class:  {error_class}\n" in report, text
        assert words in re.search(r"Cause: .*", report)[0], text
        assert re.search(r"Remedy: \w", report)


@pytest.mark.parametrize(
    "log",
    [
        "",
        HEALTHY,
        random.Random(0).randbytes(100_000),
        message("RPC agent for w1") + " (this is expected to happen during shutdown)",
    ],
    ids=["empty", "healthy", "noise", "rpc shutdown"],
)
def test_says_when_it_found_nothing(log):
    assert explain(log) == NOTHING


def test_the_cause_need_not_come_first():
    echoes = [f"[rank{rank}]: {message('sendmsg')}" for rank in (1, 2, 3, 7)]
    report = explain("\n".join([*echoes, message("temporarily unavailable")]))
    assert report.startswith("First cause (line 5)")
    assert "Errors that followed\n  line 1, 4 times, ranks 1-3,7: " in report


def test_a_warning_is_the_cause_only_of_the_errors_that_it_leads_to():
    warning = message("Unable to resolve hostname")
    assert "does not resolve" in first_cause(f"{warning}\n{message('127.0.1.1')}")
    assert "Only 3 of 4" in first_cause(f"{warning}\n{message('clients joined')}")


def test_a_retried_connection_is_only_a_warning():
    note = "[c10d] recvValue failed on SocketImpl(fd=4): Failed to recv, got 0 bytes."
    assert explain(f"{note}\n{message('retrying')}").startswith("Warning (line 2)")


@pytest.mark.parametrize(
    "raised",
    [
        "KeyError: 'lr'",
        "Exception: no data",
        "Exception",
        "hydra.errors.MissingConfigException: no config",
        "shutil.Error: it exists",
        "_pickle.UnpicklingError: truncated",
    ],
)
def test_the_programs_own_exception_outranks_the_timeouts_of_its_peers(raised):
    log = f"{HEALTHY}{TRACEBACK}{message('clients joined')}\n{TRACEBACK}{raised}\n"
    assert f"Log:    {raised}\n" in first_cause(log)


@pytest.mark.parametrize(
    "line",
    [
        "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 15",
        "torch.multiprocessing.spawn.ProcessRaisedException: ",
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with exit code 1",
        "Exception raised from recvBytes at Utils.hpp:678 (most recent call first):",
        "    raise Exception",
        "    except Exception:",
        "Error: the task was cancelled",
    ],
)
def test_a_launchers_exception_or_a_mere_mention_is_not_the_cause(line):
    assert "Only 3 of 4" in first_cause(f"{TRACEBACK}{message('clients joined')}\n{TRACEBACK}{line}\n")


def test_an_exception_that_wraps_pytorchs_is_not_the_cause():
    wrapper = (
        f"\nThe above exception was the direct cause of the following exception:\n{TRACEBACK}FitError: no\n"
    )
    assert "Only 3 of 4" in first_cause(TRACEBACK + message("clients joined") + wrapper)


def test_time_stamps_outrank_the_order_of_joined_logs():
    log = f"2026-03-01T10:00:09Z {message('for recv')}\n2026-03-01T10:00:02Z {message('for send')}"
    assert first_cause(log).startswith("First cause (line 2)")


@pytest.mark.parametrize("filler", [b"\n", b"x "])
def test_finds_a_message_across_any_block_boundary(filler):
    for shift in range(2, 90, 8):
        before = filler * ((2 * BLOCK_BYTES - shift) // len(filler))
        line = before.count(b"\n") + 1
        assert first_cause(before + message("clients joined").encode()).startswith(
            f"First cause (line {line}"
        )


@pytest.mark.parametrize("unit", [HEALTHY.encode() + b"." * 4000, b"one endless line "])
def test_memory_does_not_grow_with_the_log(unit):
    log = io.BytesIO(unit * (12_000_000 // len(unit)) + message("clients joined").encode())
    tracemalloc.start()
    found = scan(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 1
    assert peak < 4_000_000


def test_log_text_cannot_drive_the_terminal():
    report = explain("wait timeout after 1ms, keys: /{0}\x1bc\x9b2J\x07\u202e")
    assert report.replace("\n", "").isprintable()
    assert "the key /{0}\\x1bc" in report


def test_reads_files_gzip_and_standard_input(tmp_path):
    log = message("clients joined").encode()
    (tmp_path / "plain").write_bytes(log)
    (tmp_path / "packed").write_bytes(gzip.compress(log))
    for arguments in ([str(tmp_path / "plain")], [str(tmp_path / "packed")], []):
        result = CliRunner().invoke(command, arguments, input=log)
        assert (result.exit_code, result.output) == (0, explain(log) + "\n")


@pytest.mark.parametrize(
    ("content", "words"), [(gzip.compress(b"log" * 99)[:-9], "cannot read"), (b"PK\x03\x04....", "unpack it")]
)
def test_refuses_what_it_cannot_read(tmp_path, content, words):
    (tmp_path / "log").write_bytes(content)
    result = CliRunner().invoke(command, [str(tmp_path / "log")])
    assert (result.exit_code, words in result.output) == (1, True)


def test_escapes_what_the_terminals_encoding_lacks():
    printed = subprocess.check_output(
        [sys.executable, "-m", "rallypoint", "explain"],
        input="wait timeout after 1ms, keys: /\u6a21".encode(),
        env=os.environ | {"PYTHONIOENCODING": "latin-1"},
    )
    assert b"the key /\\u6a21 " in printed


def test_a_full_disk_is_one_line_and_no_traceback():
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run(
            [sys.executable, "-m", "rallypoint", "explain"], input=b"", stdout=full, stderr=subprocess.PIPE
        )
    assert result.returncode
    assert result.stderr.startswith(b"rallypoint: [Errno 28] No space left on device\n")
    assert b"Traceback" not in result.stderr
