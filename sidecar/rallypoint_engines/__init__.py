"""A library, not a process: where a sidecar and a registrar keep keys and journals."""
