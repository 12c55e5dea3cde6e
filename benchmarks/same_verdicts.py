"""Compares two stored runs case by case, more strictly than `farm diff`. It exits with 1 if they differ.

Usage: python benchmarks/same_verdicts.py DATABASE RUN OTHER_DATABASE OTHER_RUN [QUERY]

Reading a database of an older release upgrades it, so give a copy.
"""

import json
import subprocess
import sys
from collections import defaultdict

from timing import FARM

FIELDS = ("status", "reason", "digest", "rule", "error", "ulp")
SHOWN = 10


def verdicts(database, run, query):
    command = [*FARM, "results", run, "--db", database, "-q", query, "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        found = {
            (x["backend"], x["case"]): tuple(x[field] for field in FIELDS) for x in map(json.loads, process.stdout)
        }
    if process.returncode or not found:
        sys.exit(f"There are no results of {run} in {database}.")
    return found


def main(database, run, other_database, other_run, query=""):
    first, second = verdicts(database, run, query), verdicts(other_database, other_run, query)
    differences = defaultdict(list)
    for key in sorted(first.keys() | second.keys()):
        if key not in first or key not in second:
            differences["presence"].append(f"{' '.join(key)}: only in the {'first' if key in first else 'second'}")
            continue
        for field, one, other in zip(FIELDS, first[key], second[key], strict=True):
            if one != other:
                differences[field].append(f"{' '.join(key)}: {one}, then {other}")
    print(f"{len(first):,} and {len(second):,} results")
    for field in ("presence", *FIELDS):
        print(f"{len(differences[field]):,} differ in {field}", *differences[field][:SHOWN], sep="\n  ")
    sys.exit(any(differences.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
