from rallypoint.jobs.changes import RETRY, change_command

command = change_command(
    RETRY,
    """Run a Failed DistributedJob again.

    It keeps its history, and gets all its restarts back. It is the same as a new spec.restartToken.
    """,
)
