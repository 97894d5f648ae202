"""The client's side of the TCPStore protocol, for what a torch client cannot be made to send."""

import socket
import struct

VALIDATE, SET, COMPARE_SET, GET, ADD, CHECK, WAIT, NUM_KEYS, DELETE_KEY, APPEND = range(10)
MULTI_GET, MULTI_SET, CANCEL_WAIT, PING, QUEUE_PUSH, QUEUE_POP, QUEUE_LEN, LIST_KEYS, BARRIER = range(10, 19)
HELLO = bytes.fromhex("00cef7853c")


def encode(argument):
    if isinstance(argument, int):
        return struct.pack("<q", argument)
    if isinstance(argument, bytes):
        return encode(len(argument)) + argument
    if isinstance(argument, tuple):
        return b"".join(map(encode, argument))
    return encode(len(argument)) + b"".join(map(encode, argument))


def frame(op, *arguments):
    """Integers, byte strings and lists (of keys, or of pairs) are each encoded as the protocol has them."""
    return bytes([op]) + encode(arguments)


class Closed(Exception):
    pass


class Wire:
    def __init__(self, port, host="127.0.0.1", hello=HELLO, timeout=60):
        self.socket = socket.create_connection((host, port), timeout=timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(hello)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def send(self, op, *arguments):
        self.socket.sendall(frame(op, *arguments))
        return self

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            try:
                chunk = self.socket.recv(size - len(data))
            except ConnectionResetError:
                chunk = b""
            if not chunk:
                raise Closed
            data += chunk
        return bytes(data)

    def is_closed(self):
        try:
            self.read(1)
        except Closed:
            return True
        return False

    def byte(self):
        return self.read(1)[0]

    def integer(self):
        return struct.unpack("<q", self.read(8))[0]

    def string(self):
        return self.read(self.integer())

    def sync(self):
        """Wait until all that was sent has taken effect, and return the bytes that came meanwhile."""
        self.socket.sendall(bytes([PING]) + b"sync")
        received = b""
        while not received.endswith(b"sync"):
            received += self.read(1)
        return received[:-4]

    def set(self, key, value):
        assert self.send(SET, key, value).sync() == b""

    def get(self, key):
        return self.send(GET, key).string()

    def wait_and_get(self, key):
        assert self.send(WAIT, [key]).byte() == 0
        return self.get(key)

    def add(self, key, delta):
        return self.send(ADD, key, delta).integer()

    def check(self, *keys):
        return self.send(CHECK, list(keys)).byte() == 0

    def compare_set(self, key, expected, desired):
        return self.send(COMPARE_SET, key, expected, desired).string()

    def delete(self, key):
        return self.send(DELETE_KEY, key).integer()

    def pop(self, key):
        return self.string() if self.send(QUEUE_POP, key).integer() else None

    def park(self, *keys):
        assert self.send(WAIT, list(keys)).sync() == b""
        return self
