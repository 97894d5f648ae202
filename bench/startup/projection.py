"""Projects to a job that no one machine holds, with a model that is checked on the largest that one does."""

from bench.startup.model import fit
from bench.startup.real_shape import cost, outcome, stock_outcome
from bench.startup.report import ms
from bench.startup.tier import RANKS_PER_POD
from rallypoint_operator.sizing import default_shards

PROJECTED_RANKS = 131_072
# What the checked job's pods and shards are divided by: unevenly, to tell the kinds of message apart.
_FITTED = [(16, 8), (4, 8), (16, 1), (4, 1)]


def _runs_to_fit(options):
    shape = options.shape

    def smaller(pods, shards):
        return shape._replace(pods=shape.pods // pods or 1, shards=shape.shards // shards or 1)

    runs = {size: [outcome(size, 0, brief=True)] for size in (smaller(*by) for by in _FITTED)}
    half = smaller(2, 2)
    return runs | {half: [outcome(half, turn, brief=True) for turn in range(options.pairs)]}


def run(report, options):
    checked, turns, fitted = options.shape, range(options.pairs), _runs_to_fit(options)
    mine = [outcome(checked, turn) for turn in turns]
    theirs = [stock_outcome(checked.ranks, turn) for turn in turns]
    pods, shards = PROJECTED_RANKS // RANKS_PER_POD, default_shards(PROJECTED_RANKS)
    for work in "init", "barrier":
        measured = {(size.pods, size.shards): cost(runs, work) for size, runs in fitted.items()}
        model = fit(measured)
        for size, seconds in measured.items():
            costs = {"measured_ms": 1000 * seconds, "model_ms": 1000 * model.predict(*size)}
            report.row("Fitted sizes", work=work, pods=size[0], shards=size[1], **costs)
        predicted, found = model.predict(checked.pods, checked.shards), cost(mine, work)
        report.row(
            "Model",
            work=work,
            **{f"{kind}_µs": 1e6 * seconds for kind, seconds in model._asdict().items()},
            checked_on=str(checked),
            predicted_ms=1000 * predicted,
            measured_ms=1000 * found,
        )
        by_shards = {f"{count}_shards": 1000 * model.predict(pods, count) for count in (16, 32, 64, 128, 256)}
        stock, ours = cost(theirs, work) * PROJECTED_RANKS / checked.ranks, model.predict(pods, shards)
        report.row("Projection (CPU ms)", work=work, stock=1000 * stock, **by_shards)
        error = f"model {100 * (predicted / found - 1):+.0f}% when checked"
        where = f"{pods:,} pods, {shards} shards; {error}"
        report.figure(f"projected {work}", stock / ours, where, ms(stock), ms(ours))
