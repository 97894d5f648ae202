"""The sidecar's Prometheus metrics, built from its Activity at each scrape."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from rallypoint_engines.activity import WAIT_BUCKETS, Activity
from rallypoint_sidecar.tcpstore.codec import OP_NAMES

PREFIX = "rallypoint_sidecar_"


def _labelled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family


def sidecar_metrics(activity: Activity, shards: int) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        PREFIX + "open_connections", "Open client connections.", activity.open_connections
    )
    yield CounterMetricFamily(PREFIX + "connections", "Client connections accepted.", activity.connections)
    yield GaugeMetricFamily(
        PREFIX + "parked_waits", "Clients waiting for a key or a barrier.", activity.parked
    )
    yield _labelled(
        CounterMetricFamily(PREFIX + "requests", "TCPStore requests received.", labels=["op"]),
        dict(zip(OP_NAMES, activity.requests, strict=False)),
    )
    yield _labelled(
        CounterMetricFamily(PREFIX + "errors", "Timed-out waits and closed connections.", labels=["kind"]),
        activity.errors,
    )
    yield HistogramMetricFamily(
        PREFIX + "wait_seconds",
        "How long waits and barriers lasted.",
        buckets=list(zip(map(floatToGoString, WAIT_BUCKETS), accumulate(activity.waits), strict=True)),
        sum_value=activity.wait_seconds,
    )
    yield _labelled(
        GaugeMetricFamily(PREFIX + "shard_links", "Links to shards.", labels=["state"]),
        {"up": activity.links_up, "down": shards - activity.links_up},
    )
    yield CounterMetricFamily(
        PREFIX + "shard_reconnects", "Links that broke and came back.", activity.reconnects
    )
    yield CounterMetricFamily(
        PREFIX + "unreadable_entries", "Journal items that were skipped.", activity.unreadable_entries
    )
