"""The manual says that the workers' keep-alive sysctls reach neither Gloo's sockets nor TCPStore's."""

import os
import subprocess
import sys

PROGRAM = """
import os, socket
from concurrent.futures import ThreadPoolExecutor
import torch, torch.distributed as dist

def keep_alive_of_connections():
    found = []
    for name in os.listdir("/proc/self/fd"):
        try:
            with socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as one:
                one.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
                one.getpeername()
                found.append(one.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        except OSError:  # not a TCP connection
            pass
    return found

def rank(number):
    group = dist.ProcessGroupGloo(stores[number], number, 2)
    group.allreduce([torch.ones(1)]).wait()
    return group

host = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
stores = [host, dist.TCPStore("127.0.0.1", host.port)]
of_the_store = keep_alive_of_connections()
groups = list(ThreadPoolExecutor(2).map(rank, range(2)))
of_both = keep_alive_of_connections()
assert 0 < len(of_the_store) < len(of_both) and not any(of_both), (of_the_store, of_both)
os._exit(0)  # a Gloo thread that frees the tensor while Python ends would abort the process
"""


def test_neither_gloo_nor_tcp_store_asks_for_keep_alive():
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
