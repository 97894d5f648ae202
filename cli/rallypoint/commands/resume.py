from rallypoint.jobs.changes import RESUME, change_command

command = change_command(
    RESUME,
    """Start a suspended job again.

    It is the same as spec.suspend: false.
    """,
)
