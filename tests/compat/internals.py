"""The internal names that these tests need. When one moves or changes its form, only this file follows."""

from prometheus_client import CollectorRegistry, generate_latest

from rallypoint.main import rallypoint as command_group
from rallypoint_operator import names
from rallypoint_operator.control.metrics import JobMetrics

__all__ = ["command_group", "mark_names", "operator_metrics"]


def mark_names():
    """The labels and annotations that the operator knows by name."""
    marks = [value for name, value in vars(names).items() if name.endswith(("_LABEL", "_ANNOTATION"))]
    return {mark for mark in marks if isinstance(mark, str)}


def operator_metrics(status):
    """What the operator's /metrics says about one job with this status."""
    metrics, registry = JobMetrics(), CollectorRegistry()
    metrics.record("team", "job", status)
    registry.register(metrics)
    return generate_latest(registry).decode()
