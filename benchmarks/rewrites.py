"""Which planted rewrite rules a `standard` run of `graphs` catches, and in how many findings.

Usage: python benchmarks/rewrites.py

One run has all the rules. Each program that fails is then compiled with each rule alone that fired in it.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

from timing import FARM, timed

from farm.authoring import BackendOptions
from farm.model import Group
from farm.suites.graphs import GraphsSuite
from farm.workers.backends.compile import Compile
from farm.workers.evaluate import evaluate

RULES = Path(__file__).parents[1] / "tests/data/contexts/wrong_rewrites.py"
planted = runpy.run_path(str(RULES))


def fails(call, rules):
    backend = Compile(BackendOptions(hook="eager"))
    backend._compiler, backend.earlier_stages = planted["only"](*rules), tuple
    return evaluate(call, backend).status == "fail"


def failures():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "farm.toml").write_text(f'[backends.planted]\nkind = "compile"\ncompiler = "{RULES}:compiler"')
        command = [*FARM, "run", "graphs", "-b", "planted", "--exit-zero"]
        seconds, said = timed(command, folder, env=os.environ | {"XDG_CACHE_HOME": folder})
        print(said.partition("\n\n")[0], f"{seconds:.0f} s", sep="\n")
        listing = [*FARM, "results", "-q", "status:fail", "--format", "jsonl"]
        return list(map(json.loads, subprocess.check_output(listing, cwd=folder).splitlines()))


def main():
    warnings.simplefilter("ignore")
    suite, programs, findings = GraphsSuite(), defaultdict(int), defaultdict(set)
    listed = cache(suite.cases)
    for result in failures():
        cases = listed(Group("graphs", result["op"], result["dtype"]), "standard", bool)
        call = suite.inflate(next(case for case in cases if case.id == result["case"]), 0)
        planted["fired"].clear()
        fails(call, planted["RULES"])
        fired = sorted(planted["fired"])
        causes = ["torch itself"] if fails(call, []) else [x for x in fired if fired == [x] or fails(call, [x])]
        for cause in causes:
            programs[cause] += 1
            findings[cause] |= {result["finding"]} if len(causes) == 1 else set()
    for cause in (*planted["RULES"], "torch itself"):
        print(f"{cause:40} {programs[cause]:4} programs {len(findings[cause]):3} findings")


if __name__ == "__main__":
    # The order of some of OpInfo's samples depends on the hash seed, and the programs must be those of an executor.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
