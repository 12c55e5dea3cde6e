"""How many float32 values a second the math sweep checks, from start to exit, and how that compares with NumPy.

Usage: python benchmarks/sweep.py [FUNCTION [BACKEND]]

It runs a quarter of `math-exhaustive`, spread over all exponents. NumPy, on one core, only computes the float64
reference of as many values, which no judge can do without.
"""

import json
import subprocess
import sys
import tempfile
import time

import numpy as np

from farm.suites.math.functions import FUNCTIONS

QUARTER = ",".join(f"*{digit}00000" for digit in "048c")


def farm(folder, *arguments):
    done = subprocess.run([sys.executable, "-m", "farm", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def rate_of_the_farm(function, backend):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        farm(folder, "run", "math-exhaustive", "-b", backend, "-q", f"op:{function} case:{QUARTER}", "--exit-zero")
        seconds = time.perf_counter() - start
        judged = farm(folder, "results", "-q", "status:pass,fail", "--format", "jsonl").splitlines()
    values = sum(json.loads(line)["axes"]["size"] for line in judged)
    print(f"{values:,} values of {function} on {backend} in {seconds:.1f} s")
    return values / seconds


def rate_of_the_reference(function):
    chunks = (np.arange(1 << 14, dtype=np.uint32) + np.uint32(start) for start in range(0, 1 << 32, 1 << 20))
    operands = [[x.view(np.float32)] * len(FUNCTIONS[function].operands) for x in chunks]
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        values = sum(FUNCTIONS[function].builtin.wide(*each).size for each in operands)
    return values / (time.perf_counter() - start)


def main(function="exp", backend="opencl"):
    ours, reference = rate_of_the_farm(function, backend), rate_of_the_reference(function)
    print(
        f"{ours / 1e6:.1f} million a second, which is {ours / reference:.2f} of the reference's {reference / 1e6:.0f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
