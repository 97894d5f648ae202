"""The engine that keeps keys on Valkey shards, and the client's end of each link."""
