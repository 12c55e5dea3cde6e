"""How the store scales: writes a small run and one ten times as large, and compares them.

Usage: python benchmarks/store.py [RESULTS [DATABASE]]
"""

import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import text

from farm import Case
from farm.git import Checkout
from farm.store.database import Database
from farm.store.writer import RunWriter
from farm.words import Result, Verdict, Worker, Worst

BACKENDS = 4
SHARD = 500
VERDICTS = [
    Verdict("pass", rule="exact", error=0.0, ulp=0.0),
    Verdict("pass", rule="budget", error=0.3, ulp=0.6, worst=Worst(0, (3, 1), repr(1 / 3), repr(1 / 7))),
    Verdict("unsupported", "there is no kernel for this"),
]


def write(database, count):
    start = time.perf_counter()
    writer = RunWriter(database, None, 0, {}, Checkout(), datetime.now(UTC))
    columns = [writer.add_backend(f"backend{n}", "cpu") for n in range(BACKENDS)]
    workers = [writer.add_worker(column, Worker("", "host")) for column in columns]
    for first in range(0, count // BACKENDS, SHARD):
        op = f"op{count}_{first // SHARD}"
        cases = [Case(f"ops/{op}/float32/t5x10x5+t{n}+keepdim=True", "ops", op, "float32") for n in range(SHARD)]
        batch = [Result(c.id, VERDICTS[n % 3], 1e-3, hash(c.id), ("add.Tensor",)) for n, c in enumerate(cases)]
        for column, worker in zip(columns, workers, strict=True):
            writer.add_results(writer.plan(column, cases), worker, batch, last=True)
    writer.finish("complete", [], "")
    return time.perf_counter() - start


def size(database):
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with database.reading() as connection:
        return connection.scalar(text(pages if database.is_sqlite else "SELECT pg_database_size(current_database())"))


def main(count="2000000", address=None):
    with tempfile.TemporaryDirectory() as folder:
        database = Database(address or str(Path(folder, "results.db")), create=True)
        small = write(database, int(count) // 10)
        before = size(database)
        large = write(database, int(count))
        print(f"ten times the results take {large / small:.1f} times as long")
        print(f"{int(count) / large:,.0f} results a second")
        print(f"{(size(database) - before) / int(count):.0f} bytes a result, with its share of the new cases")


if __name__ == "__main__":
    main(*sys.argv[1:])
