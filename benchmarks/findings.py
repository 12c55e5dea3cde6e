"""How long grouping takes: 50,000 failures from 40 faults among a million results, and a tenth of that.

Usage: python benchmarks/findings.py [DATABASE]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from farm import Case
from farm.analysis.findings import findings_of
from farm.analysis.findings.stored_runs import record_findings
from farm.model import Result, Verdict
from farm.model.selection import Selection
from farm.store import lifecycle, runs
from farm.store.database import Database
from farm.store.writer import ColumnAdded, ResultsReceived, RunWriter

BACKENDS, FAULTS, CASES_PER_OP = 4, 40, 500
AXES = {
    "dtype": ["float32", "float16", "bfloat16", "int64", "float64"],
    "variant": ["plain", "forward", "out", "inplace", "gradient"],
    "layout": ["contiguous", "stepped", "transposed", "offset", "channels_last"],
    "values": ["uniform", "nan", "large_mean", "huge", "ties"],
}
WRONG = Verdict("fail", "3 of 5 elements of output 0 are wrong", "values", error=9.0)


def write(database, count):
    """Each operator dispatches one of the faulty ATen ops, which is wrong on one backend at one level of one axis."""
    rng = random.Random(0)
    faults = [(axis := rng.choice(list(AXES)), rng.choice(AXES[axis])) for _ in range(FAULTS)]
    writer = RunWriter(database, lifecycle.begin(database, lifecycle.RunHeader(Selection())).run_id)
    columns = [f"backend{n}" for n in range(BACKENDS)]
    writer.write([ColumnAdded(column, "cpu") for column in columns])
    for number in range(count // BACKENDS // CASES_PER_OP):
        op, fault = f"op{count}_{number}", number % FAULTS
        axes = ({axis: rng.choice(levels) for axis, levels in AXES.items()} for _ in range(CASES_PER_OP))
        cases = [
            Case(f"ops/{op}/t{n}", "ops", op, rank=rng.randrange(6), size=rng.randrange(9999), **each)
            for n, each in enumerate(axes)
        ]
        aten = (f"faulty{fault}", f"own{number}") if number >= FAULTS else (f"faulty{fault}",)
        for backend, column in enumerate(columns):
            axis, level = faults[fault]
            fails = [backend == fault % BACKENDS and getattr(case, axis) == level for case in cases]
            batch = [
                Result(x.id, WRONG if bad else Verdict("pass"), aten=aten) for x, bad in zip(cases, fails, strict=True)
            ]
            writer.write([ResultsReceived(column, None, cases, batch)])
    run = runs.find(database, str(writer.run_id))
    lifecycle.mark_missing(database, run, columns)
    return run


def timed(database, count):
    run = write(database, count)
    start = time.perf_counter()
    record_findings(database, run)
    seconds = time.perf_counter() - start
    found = findings_of(database, run)
    print(f"{count:,} results, {sum(x.count for x in found):,} failures: {len(found)} findings in {seconds:.1f} s")
    return seconds


def main(address=None):
    with tempfile.TemporaryDirectory() as folder:
        database = Database(address or str(Path(folder, "results.db")), create=True)
        small, large = timed(database, 100_000), timed(database, 1_000_000)
        print(f"ten times the results take {large / small:.1f} times as long")


if __name__ == "__main__":
    main(*sys.argv[1:])
