"""One shard: a tuned valkey-server, its exporter, and on shard 0 the registrar."""
