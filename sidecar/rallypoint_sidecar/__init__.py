"""Runs in each worker pod: serves the TCPStore protocol to its ranks, and answers their hook."""

import rallypoint_common.moved  # noqa: F401
