"""Who is missing and why: one pure function behind a job's status, `rallypoint status` and `rallypoint run`.

Ordered lists of small rules (progress, causes, hooks, verdicts, waits) turn a `Case` into the typed values of
`findings.py`. Only then come sentences, from `wording.py`, and the status. No rule reads a sentence of ours.

It needs only the standard library. Everything that it returns is bounded in size, and safe to print.
"""

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.events import Event
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.pods import pod_record
from rallypoint_operator.diagnosis.report import Diagnosis, diagnose
from rallypoint_operator.diagnosis.schema import STATUS_SCHEMA
from rallypoint_operator.diagnosis.workers import Exit, Worker

__all__ = [
    "STATUS_SCHEMA",
    "Cause",
    "Diagnosis",
    "Event",
    "Exit",
    "Observation",
    "Worker",
    "diagnose",
    "pod_record",
]
