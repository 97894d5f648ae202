"""Writes the chart's two Grafana dashboards. With --check, fails if the files are out of date."""

import json
import sys
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

FOLDER = Path(__file__).parents[1] / "charts/rallypoint/dashboards"
SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
FLEET = 'namespace=~"$namespace"'
JOB = 'namespace="$namespace", rallypoint_dev_job="$job"'
BY_JOB, JOB_NAME = "by (namespace, rallypoint_dev_job)", "{{namespace}}/{{rallypoint_dev_job}}"
TO_JOB = (
    "/d/rallypoint-job?var-namespace=${__field.labels.namespace}&var-job=${__field.labels.rallypoint_dev_job}"
)

Panel = stat.Panel | bargauge.Panel | timeseries.Panel


def filled(panel: Panel, title: str, queries: dict[str, str], unit: str, instant: bool) -> Panel:
    """`queries` maps each legend to its expression."""
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = (
            prometheus.Dataquery().ref_id(letter).datasource(SOURCE).expr(expression).legend_format(legend)
        )
        panel.with_target(query.instant() if instant else query.range())
    return panel.title(title).datasource(SOURCE).unit(unit).min(0)


def colours(alarm: bool) -> dashboard.ThresholdsConfig:
    steps = (
        [model.Threshold(None, "green"), model.Threshold(1, "red")]
        if alarm
        else [model.Threshold(None, "blue")]
    )
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def number(title: str, expression: str, legend: str = "", unit: str = "none", alarm: bool = False) -> Panel:
    mode = options.BigValueTextMode.VALUE_AND_NAME if legend else options.BigValueTextMode.VALUE
    panel = stat.Panel().reduce_options(latest()).text_mode(mode).thresholds(colours(alarm))
    return filled(panel, title, {legend: expression}, unit, instant=True).span(6).height(4)


def bars(title: str, expression: str, legend: str, unit: str = "none") -> Panel:
    panel = bargauge.Panel().reduce_options(latest()).orientation(options.VizOrientation.HORIZONTAL)
    panel.thresholds(colours(alarm=False)).no_value("none")
    if JOB_NAME in legend:
        panel.data_links([dashboard.DashboardLink("Open this job").url(TO_JOB)])
    return filled(panel, title, {legend: expression}, unit, instant=True).span(8).height(8)


def graph(title: str, queries: dict[str, str], unit: str = "short") -> Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    panel = timeseries.Panel().legend(legend).fill_opacity(10)
    return filled(panel, title, queries, unit, instant=False).span(8).height(8)


def board(
    uid: str, title: str, variables: list[dashboard.QueryVariable], rows: dict[str, list[Panel]]
) -> str:
    built = dashboard.Dashboard(title).uid(uid).tags(["rallypoint"]).refresh("30s").time("now-1h", "now")
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for one in variables:
        built.with_variable(one)
    count = 0
    for name, panels in rows.items():
        built.with_row(dashboard.Row(name).id(count := count + 1))
        for panel in panels:
            built.with_panel(panel.id(count := count + 1))
    return json.dumps(json.loads(JSONEncoder().encode(built.build())), indent=1, sort_keys=True) + "\n"


def variable(name: str, label: str, selector: str = "") -> dashboard.QueryVariable:
    query = f"label_values(rallypoint_job_phase_seconds{{{selector}}}, {label})"
    chosen = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE).query(query)
    return chosen.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(
        model.VariableSort.ALPHABETICAL_ASC
    )


def fleet() -> str:
    """Uses no sidecar's metrics, so that a large cluster need not scrape every worker."""

    def job(metric: str, more: str = "") -> str:
        return f"rallypoint_job_{metric}{{{FLEET}{more and ', ' + more}}}"

    def shard(metric: str) -> str:
        return f"rallypoint_shard_{metric}{{{FLEET}}}"

    joined, missing = job("ranks", 'state="joined"'), job("ranks", 'state="missing"')
    starting = job("phase_seconds", 'phase=~"Pending|Rendezvous|Restarting"')
    complete = job("stage_seconds", 'stage="Complete"')
    overflows = f"rate({shard('listen_overflows_total')}[$__rate_interval])"
    rows = {
        "Jobs": [
            number("Jobs by phase", f"count by (phase) ({job('phase_seconds')})", "{{phase}}"),
            number("Ranks joined", f"sum({joined}) or vector(0)"),
            number("Ranks missing", f"sum({missing}) or vector(0)", alarm=True),
            number("Stores not ready", f"count({job('store_ready')} == 0) or vector(0)", alarm=True),
            bars("Jobs with missing ranks", f"topk(10, max {BY_JOB} ({missing}) > 0)", JOB_NAME),
            bars("Longest in start-up", f"topk(10, max {BY_JOB} ({starting}))", JOB_NAME, "s"),
            bars("Slowest completed start-ups", f"topk(10, max {BY_JOB} ({complete}))", JOB_NAME, "s"),
            graph("Missing ranks by cause", {"{{cause}}": f"sum by (cause) ({job('missing_ranks')})"}),
            graph("Pods with findings", {"{{kind}}": f"sum by (kind) ({job('findings')})"}),
            graph(
                "Restarts in the last hour",
                {"{{cause}}": f"round(sum by (cause) (increase({job('restarts_total')}[1h])))"},
            ),
        ],
        "Progress": [
            bars(
                "Stalled jobs",
                f"topk(10, max {BY_JOB} ({job('seconds_since_progress')} and {job('stalled')} == 1))",
                JOB_NAME,
                "s",
            ),
            bars(
                "Time lost to slow ranks",
                f"topk(10, max {BY_JOB} ({job('straggler_wait_ratio')}) > 0)",
                JOB_NAME,
                "percentunit",
            ),
        ],
        "Stores": [
            graph("Shard connections", {JOB_NAME: f"topk(10, sum {BY_JOB} ({shard('open_connections')}))"}),
            graph("Shard memory", {JOB_NAME: f"topk(10, sum {BY_JOB} ({shard('memory_bytes')}))"}, "bytes"),
            graph(
                "Listen overflows",
                {
                    JOB_NAME: f"topk(10, sum {BY_JOB} ({overflows}))",
                },
                "ops",
            ),
        ],
    }
    namespaces = variable("namespace", "namespace").multi(True).include_all(True).all_value(".*")
    return board("rallypoint-fleet", "Rallypoint / Fleet", [namespaces], rows)


def one_job() -> str:
    def of(metric: str) -> str:
        return f"rallypoint_{metric}{{{JOB}}}"

    def rate(metric: str) -> str:
        return f"rate({of(metric)}[$__rate_interval])"

    def ranks(state: str) -> str:
        return f'max(rallypoint_job_ranks{{{JOB}, state="{state}"}})'

    restarting = f'rallypoint_job_activity_seconds{{{JOB}, activity="Restarting"}}'
    waits = f"sum by (le) ({rate('sidecar_wait_seconds_bucket')})"
    rows = {
        "Start-up": [
            number("Phase", f"max by (phase) ({of('job_phase_seconds')})", "{{phase}}", "s"),
            number("Joined", f"{ranks('joined')} / {ranks('expected')}", unit="percentunit"),
            number("Restarts", f"sum({of('job_restarts_total')}) or vector(0)", alarm=True),
            number("Long waits", f"max({of('job_long_waits')})", alarm=True),
            graph("Ranks", {"{{state}}": f"max by (state) ({of('job_ranks')})"}),
            graph("Missing ranks by cause", {"{{cause}}": f"max by (cause) ({of('job_missing_ranks')})"}),
            bars("Time to each stage", f"sort(max by (stage) ({of('job_stage_seconds')}))", "{{stage}}", "s"),
        ],
        "Progress": [
            number("Stalled", f"max({of('job_stalled')})", alarm=True).span(12),
            number("Slow ranks", f"max({of('job_stragglers')})", alarm=True).span(12),
            graph("Time since progress", {"job": f"max({of('job_seconds_since_progress')})"}, "s"),
            graph("Collectives", {"for each rank": f"max({of('job_collective_rate')})"}, "ops"),
            graph(
                "Time lost to a slow rank", {"job": f"max({of('job_straggler_wait_ratio')})"}, "percentunit"
            ),
        ],
        "Time": [
            number("Time lost to restarts", f"max({restarting})", unit="s").span(8).height(8),
            graph("Share of time spent training", {"job": f"max({of('job_goodput_ratio')})"}, "percentunit"),
            bars(
                "Time by activity", f"max by (activity) ({of('job_activity_seconds')})", "{{activity}}", "s"
            ),
        ],
        "Store": [
            number("Shards up", f"sum({of('shard_up')})"),
            number("Shards that lost data", f"sum({of('shard_data_lost')})", alarm=True),
            number("Listen backlog", f"min({of('shard_listen_backlog')})"),
            number("Listen overflows", f"sum({of('shard_listen_overflows_total')})", alarm=True),
            graph("Shard connections", {"{{pod}}": of("shard_open_connections")}),
            graph("Shard keys", {"{{pod}}": of("shard_keys")}),
            graph("Shard CPU", {"{{pod}}": rate("shard_cpu_seconds_total")}, "percentunit"),
        ],
        "Sidecars (if they are scraped)": [
            graph(
                "Clients",
                {
                    "connected": f"sum({of('sidecar_open_connections')})",
                    "waiting": f"sum({of('sidecar_parked_waits')})",
                },
            ),
            graph("Requests", {"{{op}}": f"sum by (op) ({rate('sidecar_requests_total')}) > 0"}, "reqps"),
            graph(
                "Wait time",
                {"median": f"histogram_quantile(0.5, {waits})", "p99": f"histogram_quantile(0.99, {waits})"},
                "s",
            ),
            graph("Errors", {"{{kind}}": f"sum by (kind) ({rate('sidecar_errors_total')})"}, "ops"),
            graph("Links to shards", {"{{state}}": f"sum by (state) ({of('sidecar_shard_links')})"}),
            graph("Reconnects", {"links": f"sum({rate('sidecar_shard_reconnects_total')})"}, "ops"),
        ],
    }
    variables = [
        variable("namespace", "namespace"),
        variable("job", "rallypoint_dev_job", 'namespace="$namespace"'),
    ]
    return board("rallypoint-job", "Rallypoint / Job init health", variables, rows)


def main() -> None:
    for name, content in {"rallypoint-fleet.json": fleet(), "rallypoint-job.json": one_job()}.items():
        if "--check" not in sys.argv:
            (FOLDER / name).write_text(content)
        elif (FOLDER / name).read_text() != content:
            sys.exit(f"{name} is out of date: run python dev/dashboards.py")


if __name__ == "__main__":
    main()
