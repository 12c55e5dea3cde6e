"""Stores runs whose verdicts are decided by a function, with no worker."""

from datetime import UTC, datetime
from itertools import product

from farm import Case
from farm.findings.recording import record_findings
from farm.git import Checkout
from farm.store import excuses, runs
from farm.store.writer import RunWriter
from farm.words import Result, Verdict, Worker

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


def stored(database, cases, verdicts, aten=lambda case: (case.op,), expectations=()):
    """`verdicts` has a function for each backend, which gives a verdict, or anything false for a pass."""
    selection = {"suites": ["ops"], "depth": "standard", "query": ""}
    writer = RunWriter(database, None, 0, selection, Checkout(), datetime.now(UTC))
    for name, verdict in verdicts.items():
        column = writer.add_backend(name, "cpu")
        worker = writer.add_worker(column, Worker(name, "host", versions={"torch": "2.13.0+cpu"}))
        batch = [Result(case.id, verdict(case) or Verdict("pass"), aten=aten(case)) for case in cases]
        writer.add_results(writer.plan(column, cases), worker, batch, last=True)
    run = runs.find(database, str(writer.run_id))
    excuses.record(database, run, {case.op for case in cases}, [(each, list(verdicts)) for each in expectations])
    record_findings(database, run)
    writer.finish("complete", [], "")
    return runs.find(database, str(run.id))
