"""The ways in which serving can fail. A `kind` is the label of `rallypoint_sidecar_errors_total`."""


class SetupError(Exception):
    """A command cannot start or go on. The message is one line, written for the user."""


class RequestError(Exception):
    """A request cannot be answered. The protocol has no error reply, so its connection is closed."""

    kind: str


class ProtocolError(RequestError):
    """The client sent what PyTorch's own server would refuse too."""

    kind = "protocol"


class OutageError(RequestError):
    """A shard stayed out of reach for longer than the outage timeout."""

    kind = "network"


class BackendError(RequestError):
    """A shard answers, but has lost this generation's data or refuses the request."""

    kind = "backend"
