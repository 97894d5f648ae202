"""Runs in each shard pod: a tuned valkey-server and its exporter. Shard 0 also hosts the registrar."""
