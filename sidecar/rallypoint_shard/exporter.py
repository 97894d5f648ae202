"""A shard's Prometheus metrics, from Valkey's INFO and from the kernel."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rallypoint_engines.activity import Activity

PREFIX = "rallypoint_shard_"


def granted_backlog(requested: int) -> int:
    return min(requested, int(Path("/proc/sys/net/core/somaxconn").read_text()))


def listen_overflows() -> int:
    """Counted for the whole network namespace, which in a pod is the shard's own."""
    lines = Path("/proc/net/netstat").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("TcpExt:"))
    return int(values[names.index("ListenOverflows")])


def parse_info(text: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def host_metrics(up: bool, backlog: int, overflows: int, lost: bool) -> Iterator[Metric]:
    yield GaugeMetricFamily(PREFIX + "up", "Whether Valkey answers and can write its log.", up)
    yield GaugeMetricFamily(PREFIX + "listen_backlog", "The listen queue that the kernel granted.", backlog)
    yield CounterMetricFamily(
        PREFIX + "listen_overflows", "Connections that found the queue full.", overflows
    )
    yield GaugeMetricFamily(PREFIX + "data_lost", "Whether the current attempt's data here is gone.", lost)


def relay_metric(sidecars: int) -> Metric:
    return GaugeMetricFamily(PREFIX + "relayed_sidecars", "Sidecars connected to this pod's relay.", sidecars)


def registrar_metrics(activity: Activity) -> Iterator[Metric]:
    yield CounterMetricFamily(
        PREFIX + "unreadable_entries", "Events that the registrar skipped.", activity.unreadable_entries
    )


def valkey_metrics(info: Mapping[str, str], own_connections: int, keys: int) -> Iterator[Metric]:
    connections = int(info["connected_clients"]) - own_connections
    cpu = float(info["used_cpu_sys"]) + float(info["used_cpu_user"])
    yield GaugeMetricFamily(PREFIX + "open_connections", "Open links from sidecars and relays.", connections)
    yield GaugeMetricFamily(PREFIX + "keys", "TCPStore keys held, in all key spaces.", keys)
    yield GaugeMetricFamily(PREFIX + "memory_bytes", "Memory that Valkey uses.", int(info["used_memory"]))
    yield CounterMetricFamily(
        PREFIX + "commands", "Valkey commands run.", int(info["total_commands_processed"])
    )
    yield CounterMetricFamily(PREFIX + "cpu_seconds", "CPU time that Valkey has used.", cpu)
