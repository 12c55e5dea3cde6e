"""The coordinator with scripted workers, for what real ones cannot be made to do on demand."""

import threading
from dataclasses import dataclass, field

import pytest

from farm import Case, Group
from farm.cluster.fleet import Fleet
from farm.model import Result, Verdict, Worker, config
from farm.model.errors import UsageError
from farm.model.protocol import SuiteIndex, WorkerFailed, WorkerInfo, WorkerLost
from farm.model.query import parse
from farm.run.coordinator import coordinate
from farm.run.request import Focus, RunRequest
from farm.store import results, runs

GROUPS = tuple(Group("ops", f"op{n}", "float32") for n in range(100))
CASES_PER_GROUP = 12
ALL = len(GROUPS) * CASES_PER_GROUP


@dataclass
class Scripted:
    device: str = "gpu"
    problem: str = ""
    build: str = "one"
    fingerprint: str | None = None
    #: What it does after its fifth result, ever.
    then: object = None
    ran: list = field(default_factory=list)
    listed: int = 0
    closed: bool = False

    def describe(self):
        worker = Worker("cuda", "host", self.device, build=self.build, problem=self.problem)
        catalogue = SuiteIndex("ops", "build", self.fingerprint, GROUPS)
        return WorkerInfo(worker, self.devices, self.device, cores=4, suite_indexes=(catalogue,))

    def list_cases(self, groups, scope):
        self.listed += len(groups)
        return [
            [Case(g.case_id(f"t{n}"), g.suite, g.op, g.dtype, recipe=(n,)) for n in range(CASES_PER_GROUP)]
            for g in groups
        ]

    def run(self, cases):
        for case in cases:
            if self.then and len(self.ran) >= 5:
                yield from self.then(self)
                return
            self.ran.append(case)
            yield [Result(case.id, Verdict("pass"))]

    def close(self):
        self.closed = True


def run_on(database, workers, query="", stop=None, **more):
    for worker in workers:
        worker.devices = len(workers)
    stop = stop or threading.Event()
    request = RunRequest((), tuple(config.Config().select(["cuda"])), parse(query), **more)
    with Fleet(lambda assignment: workers[assignment.device_index], stop) as fleet:
        run = runs.find(database, str(coordinate(request, fleet, database, lambda *_: None).run_id))
    assert all(worker.closed for worker in workers)
    return run, runs.totals(database, run)


def lost(worker):
    raise WorkerLost("its host went away")


def test_a_lost_workers_cases_go_to_another(database):
    workers = [Scripted(then=lost), Scripted()]
    run, totals = run_on(database, workers)
    assert (run.state, totals) == ("complete", {"cuda": {"pass": ALL}})
    assert [len(worker.ran) for worker in workers] == [5, ALL - 5]
    assert run.notes == ["cuda on host was lost: its host went away."]


def test_losing_the_only_worker_leaves_the_run_incomplete(database):
    run, totals = run_on(database, [Scripted(then=lost)])
    assert (run.state, totals["cuda"]["pass"]) == ("incomplete", 5)
    assert totals["cuda"]["missing"]


def test_the_cases_of_a_backend_that_is_given_up_on_are_missing_with_why(database):
    run, totals = run_on(database, [Scripted(then=lambda worker: [WorkerFailed("it always dies")])])
    assert (run.state, totals) == ("incomplete", {"cuda": {"pass": 5, "missing": ALL - 5}})
    messages = {stored.result.verdict.message for stored in results.matching(database, run, parse("status:missing"))}
    assert messages == {"cuda on host was set aside: it always dies."}


def test_a_worker_that_fails_its_known_answers_takes_no_cases(database):
    workers = [Scripted(problem="it cannot add"), Scripted()]
    run, totals = run_on(database, workers)
    assert (workers[0].ran, totals) == ([], {"cuda": {"pass": ALL}})
    assert run.notes == ["cuda on host takes no cases: it cannot add."]


def test_workers_of_one_column_must_have_one_build(database):
    workers = [Scripted(), Scripted(build="stale")]
    run, _ = run_on(database, workers)
    assert (run.state, workers[1].ran) == ("incomplete", [])
    assert "its build is stale, where host has one" in run.notes[0]


def test_past_its_deadline_a_run_has_done_the_most_urgent_and_names_the_rest(database):
    class Hurried(Focus):
        deadline = 0

        def urgency(self, catalogue, group):
            return int(group.op == "op77")

    worker = Scripted()
    run, totals = run_on(database, [worker], focus=Hurried())
    (omission,) = run.left_out
    assert (run.state, omission.why, worker.ran[0].op) == ("complete", "the budget ran out", "op77")
    assert totals == {"cuda": {"pass": len(worker.ran)}}
    unrun = {f"ops/{x.op}" for x in GROUPS if sum(case.op == x.op for case in worker.ran) < CASES_PER_GROUP}
    assert set(omission.ops) == unrun != set()


def test_unlike_devices_are_separate_columns(database):
    _, totals = run_on(database, [Scripted("H100"), Scripted("A10"), Scripted("H100")], "op:op1")
    assert totals == {"cuda.h100": {"pass": CASES_PER_GROUP}, "cuda.a10": {"pass": CASES_PER_GROUP}}


def test_a_backend_that_judges_nothing_beside_one_that_does_is_named(database):
    class Declining(Scripted):
        def run(self, cases):
            yield [Result(case.id, Verdict("unsupported", "no kernel")) for case in cases]

    run, _ = run_on(database, [Scripted("H100"), Declining("A10")], "op:op1")
    assert list(run.notes) == ["cuda.a10 judged no case. To see why: farm results -q backend:cuda.a10"]


def test_a_stop_keeps_what_was_finished(database):
    stop = threading.Event()
    run, totals = run_on(database, [Scripted(then=lambda worker: stop.set() or ())], stop=stop)
    assert (run.state, totals["cuda"]["pass"]) == ("interrupted", 5)
    assert totals["cuda"]["missing"]


def test_a_query_that_matches_nothing_stores_no_run(database):
    with pytest.raises(UsageError, match="no case matches"):
        run_on(database, [Scripted()], "rank>9")
    assert runs.recent(database, 1) == []


def test_listings_are_cached_by_build(database, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, again, rebuilt = Scripted(fingerprint="a"), Scripted(fingerprint="a"), Scripted(fingerprint="b")
    for worker in (first, again, rebuilt):
        run_on(database, [worker], "op:op1")
    assert [first.listed, again.listed, rebuilt.listed] == [1, 0, 1]
    assert again.ran == first.ran
    for file in tmp_path.rglob("*.json"):
        file.write_text("[[1")
    assert run_on(database, [Scripted(fingerprint="a")], "op:op1")[1] == {"cuda": {"pass": CASES_PER_GROUP}}
