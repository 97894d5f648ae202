"""Runs once in a cluster: gives each gang its store and its status, and each DistributedJob its workers."""

import rallypoint_common.moved  # noqa: F401
