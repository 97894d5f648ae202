"""What a shard says of itself at /status."""

from typing import NotRequired, TypedDict


class ShardStatus(TypedDict):
    version: NotRequired[int]
    backlog: int  # what the kernel granted
    attempt: int | None  # the generation that it serves, once a sidecar has begun one
    lost: bool  # a request has needed data that is gone
    data_lost: NotRequired[bool]  # the generation's data is gone, whether or not anyone has needed it
