"""The pytest nodes behind the plugin: a collector for each kernel or suite, and an item for each result."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from farm import Kernel, Operator
from farm.analysis import expectations
from farm.authoring import Model
from farm.cluster.fleet import Fleet, WorkerHandle, assign_columns, usable_workers, without_broken_bundled
from farm.model import CALL_VARIANT, DEPTHS, FAILURES, JUDGED, Case, Result, Verdict, config, registry
from farm.model.case import model_of_call
from farm.model.errors import UsageError, match_name
from farm.model.protocol import SuiteSpec, Supervisor, WorkerFailed, WorkerSpec
from farm.model.query import parse_case_query
from farm.run.listings import Lister, no_match_error


class FarmSession:
    """The farm's workers, settings and counts for one pytest session."""

    def __init__(self, pytest_config: pytest.Config) -> None:
        self._option = pytest_config.getoption
        self._fleet = Fleet(self._start, threading.Event())
        self._columns: dict[SuiteSpec, dict[str, list[WorkerHandle]]] = {}
        self._seen: set[tuple[Path, Kernel | Operator | Model]] = set()
        self._error: UsageError | None = None
        self._listed = 0
        self._notes: list[str] = []
        self.ran = self.judged = 0
        with self._defer_errors():
            given = self._option("farm_config")
            self.settings = config.load(given and Path(given))
            self.expectations = expectations.load(self.settings)
            self._backends = self.settings.select(self._option("farm_backend"))
            query = parse_case_query(self._option("farm_query"))
            self._lister = Lister(query, match_name("depth", self._option("farm_depth"), DEPTHS))

    @contextlib.contextmanager
    def _defer_errors(self) -> Iterator[None]:
        """Keeps the first error for later. During collection, pytest would print a traceback for each file."""
        try:
            yield
        except UsageError as error:
            self._error = self._error or error

    def raise_deferred_error(self) -> None:
        if self._error or not self._listed:
            raise pytest.UsageError(str(self._error or no_match_error(self._lister.query, self._lister.depth)))

    def _start(self, worker_spec: WorkerSpec) -> Supervisor:
        # Another interpreter, environment or build can only be had in another process.
        spec = worker_spec.backend
        supervised = self._option("farm_supervised") or spec.python or spec.env or spec.setup or spec.wheels
        return registry.start_supervisor(worker_spec) if supervised else registry.start_in_process(worker_spec)

    def collectors(self, module: pytest.Module, kernels: Sequence[Kernel | Operator | Model]) -> list[pytest.Collector]:
        new = [kernel for kernel in kernels if (module.path, kernel) not in self._seen]
        self._seen.update((module.path, kernel) for kernel in new)
        node = partial(SuiteNode.from_parent, module, cases=self, suite=str(module.path))
        return [node(name=k.name, op=k.name, is_model=isinstance(k, Model)) for k in new]

    def built_in(self, session: pytest.Session, name: str) -> pytest.Collector:
        return SuiteNode.from_parent(session, name=name, nodeid=name, cases=self, suite=name, op=None)

    def listed(self, suite: str, op: str | None, is_model: bool = False) -> list[tuple[str, WorkerHandle, Case | None]]:
        """Each column with each of its cases. A column that cannot run any has one entry, without a case."""
        found: list[tuple[str, WorkerHandle, Case | None]] = []
        with self._defer_errors():
            for column, (worker, *_) in ({} if self._error else self._columns_for(suite)).items():
                if worker.problem:
                    found.append((column, worker, None))
                    continue
                for index in worker.info.suite_indexes:
                    if op is None:
                        cases = list(self._lister.all_cases(worker.supervisor, [index]))
                    else:
                        # A model's ATen calls are in the groups of their ops.
                        groups = [
                            g for g in index.groups if (g.op == op or is_model) and self._lister.query.may_select(g)
                        ]
                        cases = [x for x in self._lister.cases(worker.supervisor, index, groups) if _owner(x) == op]
                    found += [(column, worker, case) for case in cases]
        self._listed += len(found)
        return found

    def _columns_for(self, suite: str) -> dict[str, list[WorkerHandle]]:
        (spec,) = registry.find_suites([suite])
        if spec.path:
            # This pytest runs the ordinary tests among the kernels by itself.
            spec = replace(spec, implementation=registry.FILE_SUITE)
        if spec not in self._columns:
            workers = self._fleet.gather(
                self._backends, (spec,), self._option("farm_seed"), self._option("farm_timeout")
            )
            workers, self._notes = without_broken_bundled(workers)
            self._columns[spec] = assign_columns(usable_workers(workers))
        return self._columns[spec]

    def conclude(self, session: pytest.Session) -> None:
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        if reporter and self._notes:
            reporter.write_line("\n".join(["", *self._notes]), yellow=True)
        if self.ran and not self.judged and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
            if reporter:
                reporter.write_line("\nThe farm judged nothing: every case was skipped. -rs says why.", red=True)

    def close(self) -> None:
        self._fleet.__exit__()


def _owner(case: Case) -> str:
    """The name of the kernel, operator or model that a case comes from."""
    return model_of_call(case.id) if case.variant == CALL_VARIANT else case.op


class SuiteNode(pytest.Collector):
    def __init__(self, *, cases: FarmSession, suite: str, op: str | None, is_model: bool = False, **node: Any) -> None:
        super().__init__(**node)
        self._cases, self._suite, self._op, self._is_model = cases, suite, op, is_model

    def collect(self) -> Iterator[pytest.Item]:
        for column, worker, case in self._cases.listed(self._suite, self._op, self._is_model):
            # The names of the nodes above already say the rest of the id.
            label = case.id.split("/", 2 if self._op == case.op else 1)[-1] if case else "device"
            yield CaseItem.from_parent(
                self, name=f"{label}[{column}]", cases=self._cases, column=column, worker=worker, case=case
            )


class CaseItem(pytest.Item):
    def __init__(
        self, *, cases: FarmSession, column: str, worker: WorkerHandle, case: Case | None, **node: Any
    ) -> None:
        super().__init__(**node)
        self._cases, self._column, self._worker, self._case = cases, column, worker, case

    def reportinfo(self) -> tuple[Path, int, str]:
        return (self.path, 0, f"{self._case.id if self._case else self.name} on {self._worker.backend.spec.name}")

    def runtest(self) -> None:
        if self._case is None:
            self.user_properties += [("status", "missing"), *dict.fromkeys(("reason", "error", "ulp")).items()]
            pytest.fail(f"missing: {self._worker.problem}. {self._worker.advice}".strip(), pytrace=False)
        first, *_ = self._worker.supervisor.run([self._case])
        result = Result(self._case.id, Verdict("missing", first.why)) if isinstance(first, WorkerFailed) else first[0]
        verdict, backend, worker = result.verdict, self._worker.backend, self._worker.info.worker
        self._cases.ran += 1
        self._cases.judged += verdict.status in JUDGED
        self.user_properties += [(key, getattr(verdict, key)) for key in ("status", "reason", "error", "ulp")]
        summary = f"{verdict.reason or verdict.status}: {verdict.message}"
        if verdict.reason == "accuracy" and self._cases.settings.accept_accuracy:
            pytest.xfail(summary)
        for known in self._cases.expectations if verdict.status in FAILURES else ():
            if known.holds_on(backend, worker) and known.excuses(self._column, self._case, verdict):
                pytest.xfail(f"known: {known.reason}")
        if verdict.status in (*FAILURES, "missing"):
            inputs = ", ".join(verdict.worst.inputs if verdict.worst else ())
            lines = [summary, inputs and f"inputs there: {inputs}", result.log]
            pytest.fail("\n".join(filter(None, lines)).strip(), pytrace=False)
        if verdict.status != "pass":
            raise pytest.skip.Exception(summary, _use_item_location=True)
