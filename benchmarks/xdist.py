"""Times the farm beside pytest-xdist and a bare loop, on OpInfo's float32 samples, each from start to exit.

Usage: python benchmarks/xdist.py [--rounds N]

All use every core. The other three are in by_hand/, and only call assert_close, so their failures are mostly false
alarms. They print no tracebacks, which would cost them more. Of several rounds, each command's fastest counts.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
PYTEST = f"-m pytest -n {CORES} -q --tb=no -r N --disable-warnings -p no:cacheprovider -p no:farm"
FARM = "-m farm run ops -b cpu -q 'dtype:float32 variant:plain' --exit-zero --db results.db"
OTHERS = {
    "xdist per sample": f"{PYTEST} per_sample.py",
    "xdist per operator": f"{PYTEST} per_operator.py",
    "bare loop": f"loop.py {CORES}",
}
# A round has a folder of its own, so its first run of the farm finds no listing cached.
FARMS = {"farm, cold": FARM, "farm, warm": FARM}
COUNTS = re.compile(r"(?:[\d,]+ (?:fail|pass|crash|unsupported|unjudged)\w*(?:, )?){2,}")


def timed(arguments, folder):
    """Its seconds, and what it counted."""
    environment = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    command = [sys.executable, *shlex.split(arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    # pytest exits with 1 if a test failed.
    if done.returncode > 1 or not (counts := COUNTS.findall(done.stdout)):
        sys.exit(f"{arguments} did not finish:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return seconds, counts[-1].rstrip(", ")


def main(rounds):
    best = {}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(Path(__file__).parent / "by_hand", folder, dirs_exist_ok=True)
            for name, arguments in (OTHERS | FARMS).items():
                seconds, counts = timed(arguments, folder)
                best[name] = min(seconds, best.get(name, seconds))
                print(f"{name:20}{seconds:7.1f} s  {counts}", flush=True)
    print(f"\nTimes as fast as, on {CORES} cores\n{'':12}" + "".join(f"{name:>20}" for name in OTHERS))
    for farm in FARMS:
        print(f"{farm:12}" + "".join(f"{best[name] / best[farm]:20.2f}" for name in OTHERS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=1)
    main(parser.parse_args().rounds)
