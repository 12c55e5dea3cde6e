"""Asks a database that holds a nightly and a check for all that it has, through the commands and the stable routes.

`python -m tests.released.answers DATABASE` prints the answers as JSON.
"""

import json
import sys
import tempfile
from pathlib import Path

import httpx

from tests.command import farm, records
from tests.web.serving import served

ROUTES = ("runs", "results?run=2&q=status:fail", "findings?run=2", "matrix?run=1", "diff?base=1&run=2")


def answers(folder, database):
    db = ("--db", database)
    found = {"runs": records(folder, "runs", *db)}
    for run in (1, 2):
        found[f"results {run}"] = records(folder, "results", run, *db)
        found[f"findings {run}"] = records(folder, "findings", run, *db)
    farm(folder, "diff", 1, 2, "--json", "diff.json", *db, exits=1)
    found["diff 1 2"] = json.loads(Path(folder, "diff.json").read_text())
    with served(folder, *db) as address:
        for route in ROUTES:
            found[f"/api/{route}"] = httpx.get(f"{address}/api/{route}", trust_env=False).raise_for_status().json()
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers(scratch, sys.argv[1]).items())
        print("{\n" + ",\n".join(lines) + "\n}")
