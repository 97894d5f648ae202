"""A rank that speaks to its sidecar without PyTorch, whose import would cost each pod seconds of CPU."""

import json
import os
import socket
import struct
import time

ATTEMPT = int(os.environ["ATTEMPT"])
RANK = int(os.environ.get("RANK", -1))
gateway, store = socket.socket(socket.AF_UNIX), socket.socket()


def join():
    """Returns once the whole world has joined, as init_process_group does."""
    request = {
        "op": "join",
        "function": "init_process_group",
        "port": int(os.environ["MASTER_PORT"]),
        "rank": RANK,
        "world": int(os.environ["WORLD_SIZE"]),
        "process": os.urandom(8).hex(),
    }
    # Like the hook, it asks again when its sidecar starts again.
    while not (reply := ask(request)):
        time.sleep(0.2)
    connect(json.loads(reply)["port"])
    print("joined")


def ask(request):
    global gateway
    gateway = socket.socket(socket.AF_UNIX)
    try:
        gateway.connect("/rallypoint/gateway.sock")
        gateway.sendall(json.dumps(request).encode() + b"\n")
        return gateway.makefile().readline()
    except OSError:
        return ""


def connect(port):
    store.connect(("127.0.0.1", port))
    store.sendall(bytes.fromhex("00cef7853c"))


def add(key, amount=1):
    store.sendall(b"\x04" + struct.pack("<Q", len(key)) + key.encode() + struct.pack("<q", amount))
    if not (reply := store.recv(8, socket.MSG_WAITALL)):
        raise ConnectionResetError("Connection reset by the store")
    return struct.unpack("<q", reply)[0]


def pause():
    """Until the test calls `proceed`."""
    print("paused")
    while not os.path.exists("/tmp/proceed"):
        time.sleep(0.1)
