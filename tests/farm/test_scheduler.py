import heapq
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from farm import Case
from farm.run.scheduler import Capacity, Scheduler
from farm.run.shards import MOST_CASES, TARGET_SECONDS, make_shards

CORES = {"small": 1, "large": 3}
WORKERS = st.lists(
    st.builds(
        lambda queues, slots, host: Capacity(queues, slots, host, CORES[host]),
        st.frozensets(st.sampled_from("abc")),
        st.integers(1, 3),
        st.sampled_from(list(CORES)),
    ),
    max_size=4,
)
JOBS = st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 20)), max_size=30)


def simulate(workers, jobs):
    """Runs the jobs, checking every moment. Gives the order of starts, the stranded jobs and the end."""
    scheduler = Scheduler()
    for worker, capacity in enumerate(workers):
        scheduler.offer(worker, capacity)
    for job, (queue, cost) in enumerate(jobs):
        scheduler.submit(queue, cost, job)
    stranded, started, running, now = list(scheduler.stranded()), [], [], 0
    while True:
        for worker, job in scheduler.assign():
            assert jobs[job][0] in workers[worker].queues
            started.append(job)
            heapq.heappush(running, (now + jobs[job][1], worker))
        by_worker = Counter(worker for _, worker in running)
        by_host = Counter(workers[worker].host for _, worker in running)
        waiting = {jobs[job][0] for job in range(len(jobs)) if job not in started + stranded}
        for worker, capacity in enumerate(workers):
            room = min(capacity.slots - by_worker[worker], capacity.cores - by_host[capacity.host])
            assert room >= 0
            assert not (room and waiting & set(capacity.queues)), "a worker idles beside work that it could do"
        assert scheduler.running == len(running)
        if not running:
            return started, stranded, now
        now, worker = heapq.heappop(running)
        scheduler.finished(worker)


@given(WORKERS, JOBS)
def test_each_job_runs_once_or_has_no_worker(workers, jobs):
    started, stranded, _ = simulate(workers, jobs)
    assert sorted(started + stranded) == list(range(len(jobs)))
    served = {queue for capacity in workers for queue in capacity.queues}
    assert set(stranded) == {job for job, (queue, _) in enumerate(jobs) if queue not in served}


@given(st.lists(st.integers(1, 50), min_size=1, max_size=40))
def test_the_longest_starts_first_and_the_end_is_even(costs):
    started, _, end = simulate([Capacity("a", 3, "large", 3)], [("a", cost) for cost in costs])
    assert [costs[job] for job in started] == sorted(costs, reverse=True)
    assert end <= sum(costs) / 3 + max(costs) * 2 / 3 + 1e-9


def test_the_jobs_of_a_worker_that_leaves_are_stranded():
    scheduler = Scheduler()
    scheduler.offer("w", Capacity("a", 1, "h", 1))
    scheduler.submit("a", 2, "first")
    scheduler.submit("a", 1, "second")
    assert list(scheduler.assign()) == [("w", "first")]
    scheduler.offer("w", Capacity((), 1, "h", 1))
    assert list(scheduler.stranded()) == ["second"]


def test_shards_follow_recorded_durations():
    slow, fast = (
        [Case(f"{op}{n}", "ops", op, "float32") for n in range(count)] for op, count in (("slow", 2), ("fast", 1500))
    )
    made = [shard for shard, _ in make_shards(slow + fast, {slow[0].group: TARGET_SECONDS, fast[0].group: 1e-6})]
    assert list(map(len, made)) == [1, 1, MOST_CASES, 500]
    assert [case for shard in made for case in shard] == slow + fast
