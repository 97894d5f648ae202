from rallypoint.jobs.changes import SUSPEND, change_command

command = change_command(
    SUSPEND,
    """Stop a job's pods, and keep the job.

    It is the same as spec.suspend: true. A suspended DistributedJob can be edited.
    """,
)
