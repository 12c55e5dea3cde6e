"""Stores runs whose verdicts are decided by a function, with no worker."""

from itertools import product

from farm import Case
from farm.analysis.summary import summarize_run
from farm.model import Result, Verdict, Worker
from farm.model.selection import Selection
from farm.store import lifecycle, runs
from farm.store.lifecycle import RunHeader
from farm.store.writer import ColumnAdded, ListingDone, ResultsReceived, RunWriter, ShardPlanned, WorkerJoined

SELECTION = Selection.from_json(
    {"suites": ["ops"], "backends": ["cpu"], "depth": "standard", "query": "", "timeout": 60.0}
)
WRONG = Verdict("fail", "3 of 5 elements are wrong", "values", error=9.0)
LAYOUTS = ("contiguous", "stepped", "channels_last", "offset")
VALUES = ("uniform", "nan", "large_mean", "ties", "huge")


def cases_of(*ops):
    axes = product(ops, ("float32", "float16"), LAYOUTS, VALUES, (1, 2, 4, 5))
    return [
        Case(
            f"ops/{op}/{dtype}/r{rank}+ceil={rank % 2 == n % 3}/{layout}+{values}",
            "ops",
            op,
            dtype,
            "forward",
            layout,
            values,
            rank=rank,
            size=9,
        )
        for n, (op, dtype, layout, values, rank) in enumerate(axes)
    ]


def whole_run(database, columns, expectations=(), header=None, notes=(), left_out=(), device="device"):
    """Stores a run from {column: {case: result, or None if it never ran}}, and reads it back."""
    lease = lifecycle.begin(database, header or RunHeader(SELECTION))
    writer = RunWriter(database, lease.run_id)
    for name, outcomes in columns.items():
        worker = WorkerJoined(name, Worker(name, "host", device, "driver", "build", {"torch": "2.13.0+cpu"}))
        ran = {case: result for case, result in outcomes.items() if result}
        heard = ResultsReceived(name, worker, list(ran), list(ran.values()), 0 if len(ran) == len(outcomes) else None)
        # Twice, as after a commit whose answer was lost.
        for _ in range(2):
            writer.write(
                [ColumnAdded(name, "cpu"), worker, ShardPlanned(name, 0, list(outcomes)), heard, ListingDone(name)]
            )
    summarize_run(database, lease.run_id, columns, [(each, list(columns)) for each in expectations])
    lifecycle.end(database, lease, notes, left_out)
    return runs.find(database, str(lease.run_id))


def stored(database, cases, verdicts, aten=lambda case: (case.op,), **more):
    """`verdicts` has a function for each backend, which gives a verdict, or anything false for a pass."""
    columns = {
        name: {case: Result(case.id, verdict(case) or Verdict("pass"), aten=aten(case)) for case in cases}
        for name, verdict in verdicts.items()
    }
    return whole_run(database, columns, **more)
