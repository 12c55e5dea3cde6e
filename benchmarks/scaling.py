"""The same run on one core and on two, with its listing cached. Ray and the coordinator share those cores.

Usage: python benchmarks/scaling.py [QUERY]
"""

import os
import sys
import tempfile

from timing import FARM, timed


def main(query="dtype:float32"):
    cores = sorted(os.sched_getaffinity(0))
    command = [*FARM, "run", "ops", "-b", "cpu", "-q", query, "--exit-zero"]
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (2, 2, 1):
            os.sched_setaffinity(0, cores[:count])
            seconds.append(timed(command, folder)[0])
    _, two, one = seconds
    print(f"one worker {one:.0f} s, two {two:.0f} s, ratio {one / two:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
