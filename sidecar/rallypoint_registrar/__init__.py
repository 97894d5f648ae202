"""Holds each init until its whole world has arrived, and gives it a key space. See docs/key-spaces.md.

It runs in shard 0's process, or in a sidecar that has no shards.
"""
