"""Keeping a copy of a rank's output must lose none of it."""

import os
import socket
import subprocess
import sys

from rallypoint_hook import names

# Frozen, the stream and our wrapper of it are never collected, and so never closed.
PROGRAM = """
import gc, sys
from rallypoint_hook import output

class Tee:
    def write(self, text): sys.__stdout__.write(text)
    def flush(self): pass

output.keep()
assert "write" in vars(sys.stdout)
sys.stdout = Tee()
print("last words")
gc.freeze()
"""


def test_a_buffered_line_is_written_behind_a_stream_that_never_flushes(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sidecar:
        sidecar.bind(str(tmp_path / names.OUTPUT_SOCKET))
        argv, environment[names.HOOK_DIR] = [sys.executable, "-c", PROGRAM], str(tmp_path)
        assert subprocess.check_output(argv, env=environment, text=True) == "last words\n"
