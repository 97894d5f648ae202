from rallypoint.jobs.changes import RESTART, change_command

command = change_command(
    RESTART,
    """Start a DistributedJob again, in new pods.

    That is not counted as a failure. It is the same as a new value of spec.restartToken.
    """,
)
