"""Times whole commands, first with every cache empty and then again.

Usage: python benchmarks/runs.py [NAME ...]
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time

RUNS = {
    "quick": "--depth quick",
    "float32": "ops -b cpu,opencl -q 'dtype:float32 variant:plain'",
    "kernels": "kernels math -b opencl",
}


def timed(arguments, folder):
    caches = {name: f"{folder}/{name}" for name in ("XDG_CACHE_HOME", "POCL_CACHE_DIR")}
    command = [sys.executable, "-m", "farm", "run", *shlex.split(arguments), "--exit-zero", "--db", "results.db"]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout.partition("\n\n")[0]


def main(names):
    for name in names or RUNS:
        with tempfile.TemporaryDirectory() as folder:
            (cold, summary), (warm, _) = timed(RUNS[name], folder), timed(RUNS[name], folder)
        print(f"farm run {RUNS[name]}\n{summary}")
        print(f"cold {cold:.0f} s, warm {warm:.0f} s, ratio {cold / warm:.2f}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
