"""What a crashing case costs the farm, on `cpu` and `opencl`, and what it costs pytest-xdist.

Each runs 100 small cases twice: once with none crashing, and once with every other one. The difference is shared
among the 50. The farm's figure includes its second try of the case, alone.

Usage: python benchmarks/recovery.py
"""

import os
import sys
import tempfile
from pathlib import Path

from timing import FARM, timed

CRASHES = 50
CRASH = """
import ctypes, os


def maybe_crash(n):
    if n % 2 and os.environ["CRASHING"]:
        ctypes.string_at(0)
"""
SUITE = f"""{CRASH}
import farm

SWEEP = dict(inputs=[farm.tensor("n")], sizes=dict(n=farm.size(values=list(range(1, {2 * CRASHES + 1})))))


@farm.operator(reference=lambda x: x * 2, **SWEEP)
def cpu(x):
    maybe_crash(len(x))
    return x * 2


@farm.kernel(reference=lambda x: x * 2, sources=dict(opencl="twice.cl"), **SWEEP)
def opencl(device, x):
    y = device.empty(x.shape, x.dtype)
    device.launch("twice", x, y, threads=x.shape, group=(1,))
    maybe_crash(x.size)
    return y
"""
KERNEL = "kernel void twice(global const float *x, global float *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"
TESTS = f"""{CRASH}
import pytest, torch


@pytest.mark.parametrize("n", range({2 * CRASHES}))
def test_twice(n):
    maybe_crash(n)
    assert torch.equal(torch.ones(n) * 2, torch.full((n,), 2.0))
"""
FILES = {"suite.py": SUITE, "twice.cl": KERNEL, "test_it.py": TESTS, "farm.toml": "backends.opencl.oclgrind = false"}


def cost(command, folder, proof):
    _, calm = (timed(command, folder, env=os.environ | {"CRASHING": ""})[0] for _ in range(2))
    crashing, said = timed(command, folder, exits=1, env=os.environ | {"CRASHING": "yes"})
    assert proof in said, said
    return (crashing - calm) / CRASHES


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        xdist = [sys.executable, "-m", "pytest", "-q", "-n", "2", f"--max-worker-restart={CRASHES}", "test_it.py"]
        theirs = cost(xdist, folder, f"{CRASHES} failed")
        print(f"xdist: {theirs:.3f} s a crash")
        for name in ("cpu", "opencl"):
            query = f"op:{name} variant:sweep values:uniform layout:contiguous"
            ours = cost(
                [*FARM, "run", "suite.py", "-b", name, "-q", query, "--depth", "deep"], folder, f"{CRASHES} crash"
            )
            print(f"farm on {name}: {ours:.3f} s a crash, {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    main()
