"""The sidecar's side of the watchers in its ranks. See docs/stalls.md."""
