"""The sidecar that serves the TCPStore protocol, and the shards behind it."""
