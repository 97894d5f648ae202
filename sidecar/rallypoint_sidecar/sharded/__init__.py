"""The engine that keeps keys on Valkey shards."""
