"""Imports PyTorch once. Then each connection gets a forked process, which runs the code that it is sent."""

import json
import os
import signal
import socket
import sys

import torch
import torch.distributed as dist
from shared import TIMEOUT, init, total
from torch.distributed import rpc


def lazy_init():
    """init_process_group with a backend that, like NCCL, leaves the store alone. Returns the store."""

    class Made(Exception):
        pass

    def backend(store, *_):
        raise Made(store)

    name = f"lazy{os.urandom(4).hex()}"
    dist.Backend.register_backend(name, backend)
    try:
        init(name)
    except Made as made:
        return made.args[0]


def obey(connection):
    scope = {"os": os, "torch": torch, "dist": dist, "rpc": rpc, "TIMEOUT": TIMEOUT}
    scope.update(init=init, lazy_init=lazy_init, total=total)
    for line in connection.makefile():
        *statements, last = json.loads(line).split("; ")
        try:
            exec("\n".join(statements), scope)
            try:
                code = compile(last, "<test>", "eval")
            except SyntaxError:
                code = compile(last, "<test>", "exec")
            reply = {"value": eval(code, scope)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        connection.sendall(json.dumps(reply, default=bytes.decode).encode() + b"\n")


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    connection, _ = listener.accept()
    if os.fork() == 0:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        listener.close()
        obey(connection)
        os._exit(0)
    connection.close()
