"""How fast the real coordinator takes in results, from workers that answer at once, and how that scales.

The time is a whole run's: planning, storing, and at the end the tallies and the findings.

Usage: python benchmarks/coordinator.py [RESULTS [EMPTY_DATABASE]]
"""

import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

from sqlalchemy import text

from farm import Case, Group
from farm.cli import reduce_gc
from farm.cluster.fleet import Fleet
from farm.model import Result, Verdict, Worker, WorstElement, config
from farm.model.protocol import SuiteIndex, WorkerInfo
from farm.model.query import Query
from farm.run.coordinator import coordinate
from farm.run.request import RunRequest
from farm.store import runs
from farm.store.database import Database

BACKENDS = ["cpu", "opencl", "cuda", "metal"]
CASES_PER_GROUP = 50
DTYPES = "float16 bfloat16 float32 float64 int8 int32 int64 uint8 bool complex64".split()
VERDICTS = [
    Verdict("pass", rule="exact", error=0.0, ulp=0.0),
    Verdict("pass", rule="budget", error=0.3, ulp=0.6, worst=WorstElement(0, (3, 1), repr(1 / 3), repr(1 / 7))),
    Verdict("unsupported", "there is no kernel for this"),
]
WRONG = Verdict("fail", "3 of 5 elements are wrong", "values", "budget", 9.0, 90.0)


class Instant:
    def __init__(self, spec, groups):
        self.name, self.groups = spec.backend.name, groups

    def describe(self):
        suite_index = SuiteIndex("ops", "build", None, self.groups)
        return WorkerInfo(Worker(self.name, "host", "device"), 1, cores=8, slots=2, suite_indexes=(suite_index,))

    def list_cases(self, groups, scope):
        def cases(g):
            return [Case(g.case_id(f"t5x10x5+t{n}+keepdim=True"), "ops", g.op, g.dtype) for n in range(CASES_PER_GROUP)]

        return list(map(cases, groups))

    def run(self, cases):
        failing = self.name == "opencl" and cases[0].op.endswith("50")
        verdicts = [WRONG, *VERDICTS[1:]] if failing else VERDICTS
        yield [Result(c.id, verdicts[n % 3], 1e-3, hash(c.id), ("add.Tensor",)) for n, c in enumerate(cases)]

    def close(self):
        pass


def run(database, count):
    """Gives the seconds until the last result was in, and until the run was closed."""
    ops = range(count // len(BACKENDS) // CASES_PER_GROUP // len(DTYPES))
    groups = tuple(Group("ops", f"op{count}_{n}", dtype) for n in ops for dtype in DTYPES)
    request = RunRequest((), tuple(config.Config().select(BACKENDS)), Query())
    start, moments = time.perf_counter(), []
    with Fleet(lambda spec: Instant(spec, groups), threading.Event()) as fleet:
        finished = coordinate(request, fleet, database, lambda *_: moments.append(time.perf_counter()))
    closed = time.perf_counter()
    totals = runs.totals(database, runs.find(database, str(finished.run_id)))
    assert sum(counts.total() for counts in totals.values()) == count
    return moments[-1] - start, closed - start


def size(database):
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with database.reading() as connection:
        return connection.scalar(text(pages if database.is_sqlite else "SELECT pg_database_size(current_database())"))


def main(count="2000000", address=None):
    reduce_gc()
    count = int(count)
    with tempfile.TemporaryDirectory() as folder:
        database = Database(address or str(Path(folder, "results.db")), create=True)
        _, small = run(database, count // 10)
        before = size(database)
        intake, large = run(database, count)
        print(f"ten times the results take {large / small:.1f} times as long")
        print(f"{count / intake:,.0f} results a second taken in, and {count / large:,.0f} with the run's closing")
        print(f"{(size(database) - before) / count:.0f} bytes a result, with its share of the new cases")
        kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
        print(f"{kilobytes * 1024 / 1e6:.0f} MB of memory at most")


if __name__ == "__main__":
    main(*sys.argv[1:])
