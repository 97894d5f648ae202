"""The relay in each shard's pod. It does for its sidecars what a sidecar does for its ranks.

server.py -> session.py, for each sidecar -> hub.py, for each generation -> trunk.py, for each shard

docs/relay.md has the design.
"""
