"""The sidecar's part in restarts in place: it stands between its supervisors and the coordinator."""
