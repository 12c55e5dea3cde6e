"""How many cases a second `inductor` judges, beside another installation of the farm. Every cache is empty.

Usage: python benchmarks/compilers.py OTHER_FARM_COMMAND [QUERY [DEPTH]]

In a query, `op:every-4` stands for every fourth of OpInfo's operators, by name.
"""

import json
import os
import re
import sys
import tempfile

from timing import FARM, cpu_seconds, timed
from torch.testing._internal.common_methods_invocations import op_db

QUERY = "dtype:float32 op:every-2"


def judged_per_second(farm, query, depth):
    """Gives the rates by the clock and by CPU time, and each case's status."""
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled header in the temporary folder, wherever its cache is.
        caches = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        command = [*farm, "run", "ops", "-b", "inductor", "-q", query, "--depth", depth, "--exit-zero"]
        before = cpu_seconds()
        seconds, _ = timed(command, folder, env=os.environ | caches)
        cpu = cpu_seconds() - before
        _, lines = timed([*farm, "results", "--format", "jsonl"], folder)
    statuses = {result["case"]: result["status"] for result in map(json.loads, lines.splitlines())}
    judged = sum(status in ("pass", "fail") for status in statuses.values())
    print(f"{farm[-1]}: {judged} of {len(statuses)} cases judged in {seconds:.0f} s, with {cpu:.0f} s of CPU time")
    return judged / seconds, judged / cpu, statuses


def main(other, query=QUERY, depth="quick"):
    names = sorted(op.full_name for op in op_db)
    query = re.sub(r"every-(\d+)", lambda step: ",".join(names[:: int(step[1])]), query)
    (*ours, after), (*theirs, before) = (judged_per_second(farm, query, depth) for farm in (FARM, [other]))
    print(f"{ours[0] / theirs[0]:.1f} times as many a second, and {ours[1] / theirs[1]:.1f} times by CPU time")
    for case in sorted(after.keys() & before.keys()):
        if after[case] != before[case]:
            print(f"{case}: {before[case]} there, {after[case]} here")


if __name__ == "__main__":
    main(*sys.argv[1:])
