"""The whole system on one machine, for `rallypoint run`."""
