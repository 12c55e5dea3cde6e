"""Times trivial pytest tests through `farm run`, beside pytest-xdist, each from start to exit.

Usage: python benchmarks/pytests.py [--tests N] [--rounds N] [--other OTHER_FARM_COMMAND]

Each test is a function of its own, a hundred to a file. None imports torch, so only the farm pays for that import.
Every command has a new folder, with no database and no cache. Of several rounds, each command's fastest counts.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from timing import FARM, timed

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
TESTS_PER_FILE = 100
XDIST = f"pytest -n {CORES}"


def run(command, count):
    with tempfile.TemporaryDirectory() as folder:
        (tests := Path(folder, "tests")).mkdir()
        for first in range(0, count, TESTS_PER_FILE):
            numbers = range(first, min(first + TESTS_PER_FILE, count))
            (tests / f"test_{first}.py").write_text("".join(f"def test_{n}():\n    assert {n} >= 0\n" for n in numbers))
        seconds, said = timed([*command, "tests"], folder, env=os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"})
    if f"{count} pass" not in said.replace(",", ""):
        sys.exit(f"not all tests passed:\n{said[-2000:]}")
    return seconds


def main(tests, rounds, other):
    farms = {"farm": FARM} | ({other: [other]} if other else {})
    commands = {XDIST: [sys.executable, "-m", *XDIST.split(), "-q", "-p", "no:farm"]}
    commands |= {name: [*farm, "run", "-b", "cpu"] for name, farm in farms.items()}
    best = {}
    for _ in range(rounds):
        for name, command in commands.items():
            seconds = run(command, tests)
            best[name] = min(seconds, best.get(name, seconds))
            print(f"{name}: {seconds:.1f} s", flush=True)
    for name in farms:
        print(f"{name} is {best[XDIST] / best[name]:.2f} times as fast as {XDIST}, on {tests:,} tests")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tests", type=int, default=4500)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--other")
    main(**vars(parser.parse_args()))
