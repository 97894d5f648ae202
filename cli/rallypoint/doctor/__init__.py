"""`rallypoint doctor`: `checks` asks the cluster, and `verdicts` and `room` judge its answers."""
