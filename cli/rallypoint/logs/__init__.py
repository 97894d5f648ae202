"""`rallypoint logs`."""
