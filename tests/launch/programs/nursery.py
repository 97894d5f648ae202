"""Imports PyTorch once. Each connection then gets a forked Python, which runs a script to its real end."""

import gc
import json
import os
import runpy
import signal
import socket
import sys

import torch.distributed.run

gc.freeze()  # or each child, as it ends, would copy all of PyTorch
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    connection, _ = listener.accept()
    if os.fork() == 0:
        break
    connection.close()

signal.signal(signal.SIGCHLD, signal.SIG_DFL)
sys.argv, variables, log = json.loads(connection.makefile().readline())
if pid := os.fork():
    connection.sendall(b"%d\n" % pid)
    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)

connection.close()
os.environ.update(variables)
output = os.open(log, os.O_WRONLY | os.O_CREAT)
os.dup2(output, 1)
os.dup2(output, 2)
if sys.argv[0] == "torchrun":
    torch.distributed.run.main()
else:
    runpy.run_path(sys.argv[0], run_name="__main__")
