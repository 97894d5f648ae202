"""The table's rows for a job of 8 ranks a pod: PyTorch's server over our busiest shard pod."""

from functools import cache
from statistics import median

from bench.startup import tier
from bench.startup.options import TARGET_SHAPE
from bench.startup.report import ms
from rallypoint_operator.sizing import shard_resources

HEARTBEAT_PERIOD = 10


@cache
def outcome(shape, turn, brief=False, queued=False):
    """Parts that need the same run share it. What has no floor is measured in the first turn alone."""
    whole = not (brief or turn)
    plan = tier.Plan(queued=queued, again=whole, at_rest=HEARTBEAT_PERIOD if whole else 0)
    result = tier.on_rallypoint(shape, plan)
    print(f"Ran {shape}: init took {result.init.wall:.1f} s here", flush=True)
    if result.warnings:
        print(f"  The sidecars logged {len(result.warnings)} warnings, first: {result.warnings[0]}")
    return result


@cache
def stock_outcome(ranks, turn, queued=False):
    return tier.on_stock(ranks, tier.Plan(queued=queued, again=not (turn or queued)))


def cost(outcomes, work, of="busiest_server"):
    return median(getattr(spent, of) for one in outcomes for spent in one.work()[work])


def _detail(report, name, shape, work, outcomes):
    """The run in the middle, with the busiest pod's processes apart."""
    runs = sorted((run for one in outcomes for run in one.work()[work]), key=lambda run: run.busiest_server)
    middle = runs[len(runs) // 2]
    [(busiest, _)] = middle.by_server.most_common(1)
    parts = middle.parts_of(busiest)
    gross = {"init": lambda one: [one.init], "init again": lambda one: [one.init_again]}.get(
        work, lambda one: one.barriers
    )
    report.row(
        "Shard pods (CPU ms)",
        work=name,
        shape=str(shape),
        busiest=1000 * middle.busiest_server,
        lowest=1000 * runs[0].busiest_server,
        highest=1000 * runs[-1].busiest_server,
        with_idle=1000 * median(run.busiest_server for one in outcomes for run in gross(one)),
        which=busiest,
        its_valkey=1000 * parts["valkey-server"],
        its_python=1000 * parts["main"],
        median_python=1000 * median(middle.parts_of(shard)["main"] for shard in range(shape.shards)),
        median_pod=1000 * median(middle.by_server.values()),
    )


def _ratio(report, name, shape, work, theirs, mine):
    pairs = [(a, b) for a, b in zip(theirs, mine, strict=True) if b.work()[work]]
    theirs, mine = zip(*pairs, strict=True)
    _detail(report, name, shape, work, mine)
    ratio = median(cost([a], work) / cost([b], work) for a, b in pairs)
    costs = ms(cost(theirs, work)), ms(cost(mine, work))
    report.figure(name, ratio, str(shape), *costs, judged=shape == TARGET_SHAPE)


def _compare(report, shape, theirs, mine):
    judged, where = shape == TARGET_SHAPE, str(shape)
    for work in "init", "init again", "barrier":
        _ratio(report, work, shape, work, theirs, mine)
    report.hold(not any(one.warnings for one in mine), "no sidecar logs a warning")
    held, we_hold = (max(one.descriptors for one in side) for side in (theirs, mine))
    report.figure("descriptors", held / we_hold, where, f"{held:,}", f"{we_hold:,}", judged)
    limit = int(shard_resources(shape.ranks, shape.shards)["limits"]["memory"].removesuffix("Mi"))
    mib = max(one.mib for one in mine)
    report.figure("shard memory", 100 * mib / limit, where, "", f"{mib:,.0f} of {limit:,} MiB", judged)
    at_rest = mine[0].at_rest
    report.row(
        "Other costs",
        shape=where,
        busiest_idle_pod_millicores=1000 * at_rest.busiest_server / at_rest.wall,
        all_idle_pods_millicores=1000 * sum(at_rest.cpu.values()) / at_rest.wall,
        init_on_one_sidecar_ms=1000 * median(one.sidecar_seconds for one in mine),
        init_on_all_shard_pods_ms=1000 * median(sum(one.work()["init"][0].cpu.values()) for one in mine),
    )


def job(report, options):
    shape = options.shape
    turns = [(stock_outcome(shape.ranks, turn), outcome(shape, turn)) for turn in range(options.pairs)]
    _compare(report, shape, *zip(*turns, strict=True))


def queued_job(report, options):
    shape = options.shape
    theirs = stock_outcome(shape.ranks, 0), stock_outcome(shape.ranks, 0, queued=True)
    mine = outcome(shape, 0, brief=True, queued=True)
    for work in "init", "barrier":
        # A low priority can also make stock's server dearer, which must not count for us.
        cheaper = min(theirs, key=lambda one, work=work: cost([one], work))
        _ratio(report, f"queued {work}", shape, work, [cheaper], [mine])


def job_and_its_half(report, options):
    shape = options.shape
    half, halves, wholes = shape._replace(pods=shape.pods // 2 or 1, shards=shape.shards // 2 or 1), [], []
    for turn in range(options.pairs):  # in turns, since the machine's speed drifts
        stock_outcome(shape.ranks, turn)
        wholes.append(outcome(shape, turn))
        halves.append(outcome(half, turn, brief=True))
    job(report, options)
    for work in "init", "barrier":
        _detail(report, work, half, work, halves)
        before, after = (cost(side, work, "busiest_process") for side in (halves, wholes))
        where, change = f"from {half}", f"{ms(before)}, then {ms(after)}"
        report.figure(f"doubled {work}", after / before, where, "", change, shape == TARGET_SHAPE)
