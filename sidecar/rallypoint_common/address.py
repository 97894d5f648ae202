"""A host and a port, as flags spell them."""

import ipaddress
from typing import NamedTuple, Self


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        bracketed = host.startswith("[") and host.endswith("]")
        if not host or not port.isdecimal() or (":" in host and not bracketed):
            raise ValueError(f"{text!r} is not HOST:PORT (write an IPv6 address as [::1]:PORT)")
        if not 1 <= int(port) <= 65535:
            raise ValueError(f"the port in {text!r} is not between 1 and 65535")
        host = host[1:-1] if bracketed else host
        try:
            host.encode("idna")
        except UnicodeError:
            raise ValueError(f"the host in {text!r} is not a valid name") from None
        return cls(host, int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
