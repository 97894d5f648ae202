"""Imports its arguments once, and forks a program for each line on stdin. That ends as any Python does."""

import contextlib
import importlib
import json
import os
import runpy
import sys


def next_program():
    """Returns in the child, so that no loop of this file is on its stack."""
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return json.loads(line)
        print(pid, flush=True)
    sys.exit()


for module in sys.argv[1:]:
    with contextlib.suppress(ModuleNotFoundError):  # PyTorch 1.13 has no _dynamo
        importlib.import_module(module)
sys.argv, variables, log = next_program()
os.environ.update(variables)
output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
os.dup2(output, 1)
os.dup2(output, 2)
runpy.run_path(sys.argv[0], run_name="__main__")
