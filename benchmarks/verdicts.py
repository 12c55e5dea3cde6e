"""How many verdicts a second a cold `standard` run gives: beside another installation, and on four CPU backends.

Usage: python benchmarks/verdicts.py [--other FARM_COMMAND [--together]] [--four KIND ...] [--query QUERY]

Every run starts with empty caches. In a query, `op:every-4` stands for every fourth of OpInfo's operators, by name.
With `--together`, the two farms run at once, each on half of the cores, so a machine's drift affects them alike.
The four backends are `cpu` and three more of one kind:

- `contexts`: each replaces one kernel through a context, as a team's backends would. Their references are `cpu`'s.
- `settings`: each chooses other kernels of ATen or MKL. That changes the references too, so they share no verdicts.
"""

import argparse
import json
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import FARM, cpu_seconds, timed

CONTEXTS = """
import torch
from torch.overrides import TorchFunctionMode

class Replaced(TorchFunctionMode):
    def __init__(self, function, kernel):
        super().__init__()
        self.kernels = {function: kernel}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return (func if kwargs else self.kernels.get(func, func))(*args, **(kwargs or {}))

def b():
    return Replaced(torch.square, lambda x: x * x)

def c():
    return Replaced(torch.rsqrt, lambda x: 1 / x.sqrt())

def d():
    return Replaced(torch.sigmoid, lambda x: torch.sigmoid(x.double()).to(x.dtype))
"""
SETTINGS = ('ATEN_CPU_CAPABILITY = "default"', 'ATEN_CPU_CAPABILITY = "avx2"', 'MKL_CBWR = "COMPATIBLE"')
KINDS = {
    "contexts": {name: f'context = "contexts.py:{name}"' for name in "bcd"},
    "settings": {name: f"env.{setting}" for name, setting in zip("bcd", SETTINGS, strict=True)},
}


def measure(title, farm, query, backends):
    """Gives the seconds, the CPU-seconds and the number of judged results."""
    with tempfile.TemporaryDirectory() as folder:
        tables = (f'[backends.{name}]\nkind = "cpu"\n{line}\n' for name, line in backends.items())
        Path(folder, "farm.toml").write_text("\n".join(tables))
        Path(folder, "contexts.py").write_text(CONTEXTS)
        command = [*farm, "run", "ops", "-b", ",".join(["cpu", *backends]), "-q", query, "--exit-zero"]
        before = cpu_seconds()
        seconds, _ = timed(command, folder, env=os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"})
        cpu = cpu_seconds() - before
        _, lines = timed([*farm, "results", "--format", "jsonl"], folder)
    statuses = [json.loads(line)["status"] for line in lines.splitlines()]
    judged = sum(status in ("pass", "fail", "crash", "timeout") for status in statuses)
    print(f"{title:16}{seconds:7.1f} s{cpu:7.1f} CPU-s  {judged:,} of {len(statuses):,} results judged", flush=True)
    return seconds, cpu, judged


def measure_on_half(half, *arguments):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[half::2])
    return measure(*arguments)


def every(step):
    from torch.testing._internal.common_methods_invocations import op_db

    return ",".join(sorted(op.full_name for op in op_db)[:: int(step[1])])


def main(other, together, four, query):
    query = re.sub(r"every-(\d+)", every, query)
    runs = [("one backend", FARM, query, {}), *([("the other farm", [other], query, {})] if other else [])]
    if together:
        with ProcessPoolExecutor(2) as processes:
            started = [processes.submit(measure_on_half, half, *run) for half, run in enumerate(runs)]
        # Four backends on all cores cannot be compared with one on half of them.
        measured, four = [each.result() for each in started], []
    else:
        measured = [measure(*run) for run in runs]
    (seconds, cpu, judged), *others = measured
    for their_seconds, their_cpu, theirs in others:
        by_clock, by_cpu = (judged / theirs * x for x in (their_seconds / seconds, their_cpu / cpu))
        print(f"  This farm judges {by_clock:.2f} times as many a second, and {by_cpu:.2f} times by CPU time")
    for kind in four:
        all_seconds, all_cpu, _ = measure(f"four, {kind}", FARM, query, KINDS[kind])
        print(f"  That is {all_seconds / seconds:.2f} times as long as one, and {all_cpu / cpu:.2f} times by CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--other")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--four", nargs="*", choices=KINDS, default=["contexts"])
    parser.add_argument("--query", default="dtype:float32")
    main(**vars(parser.parse_args()))
