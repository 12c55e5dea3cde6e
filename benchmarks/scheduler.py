"""Simulates the real scheduler and sharding on 1,000 workers, and compares the end with the ideal one.

Groups' costs are log-normal over four orders of magnitude, hosts differ in speed by a factor of three, and each
shard takes between half and twice what its history says. The ideal is the total work spread evenly.

Usage: python benchmarks/scheduler.py [SEED]
"""

import heapq
import random
import sys
import time

from farm import Case, Group
from farm.run.scheduler import Capacity, Scheduler
from farm.run.shards import make_shards

HOSTS, WORKERS_PER_HOST, GROUPS, CASES_PER_GROUP = 250, 4, 20_000, 100
SECONDS_TO_SEND = 0.002


def main(seed="0"):
    rng = random.Random(int(seed))
    recorded = {Group("ops", f"op{n}", "float32"): min(rng.lognormvariate(-4, 2), 10) for n in range(GROUPS)}
    speeds = [speed for _ in range(HOSTS) for speed in [rng.uniform(0.5, 1.5)] * WORKERS_PER_HOST]
    scheduler, work, jobs = Scheduler(), 0.0, 0
    for worker in range(len(speeds)):
        scheduler.offer(worker, Capacity(["gpu"], 1, worker // WORKERS_PER_HOST, WORKERS_PER_HOST))
    for group in recorded:
        for _, expected in make_shards([Case("", group.suite, group.op, group.dtype)] * CASES_PER_GROUP, recorded):
            scheduler.submit("gpu", expected, actual := expected * 2 ** rng.uniform(-1, 1))
            work, jobs = work + actual, jobs + 1
    now, running, start = 0.0, [], time.perf_counter()
    while scheduler.waiting or running:
        for worker, seconds in scheduler.assign():
            heapq.heappush(running, (now + SECONDS_TO_SEND + seconds / speeds[worker], worker))
        now, worker = heapq.heappop(running)
        scheduler.finished(worker)
    ideal = work / sum(speeds)
    print(f"{jobs:,} shards on {len(speeds):,} workers end after {now:.0f} s: {now / ideal:.3f} times the ideal")
    print(f"the scheduler itself took {(time.perf_counter() - start) / now:.1%} of that time")


if __name__ == "__main__":
    main(*sys.argv[1:])
