"""Runs cases in the caller's own process, where a debugger can reach them and a crash ends everything."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence

import torch

from farm.model import Case, Group, Reason, Result, Status, Verdict
from farm.model.errors import UsageError
from farm.model.protocol import ListingOptions, Repro, WorkerInfo, WorkerSpec

from .backend_fixture import BackendFixture
from .backends.base import DeviceAbsent
from .repro import shrink
from .runner import Runner
from .torch_settings import native_and_ieee

# Importing suites and changing torch's settings are not safe from two threads at once.
_ONE_AT_A_TIME = threading.Lock()


class InProcess:
    def __init__(self, assignment: WorkerSpec) -> None:
        self._assignment = assignment
        self._runner = Runner(assignment)

    @contextlib.contextmanager
    def _as_an_executor(self) -> Iterator[None]:
        """The caller's other tests get their settings and their random numbers back."""
        with _ONE_AT_A_TIME, warnings.catch_warnings(), torch.random.fork_rng(devices=[]), native_and_ieee():
            warnings.simplefilter("ignore")
            yield

    def survey(self) -> WorkerInfo:
        with self._as_an_executor():
            survey = self._runner.catalogue()
            if survey.bad_input or (survey := self._runner.probe(survey)).worker.problem:
                return survey
            return survey.with_problem(self._runner.problem())

    def list_cases(self, groups: Sequence[Group], scope: ListingOptions) -> list[list[Case]]:
        with self._as_an_executor():
            return [self._runner.list_cases(group, scope) for group in groups]

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result]]:
        with self._as_an_executor():
            results = [self._runner.run_case(case) for case in cases]
        yield results

    def prerequisites(self, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        return []

    def run_alone(self, case: Case, after: Sequence[Case] = ()) -> Result:
        return Result(case.id, Verdict("missing", "only a supervised case can have a process to itself"))

    def reproduce(self, case: Case, budget: float) -> Repro:
        def ask(method: str, args: tuple[object, ...], timeout: float) -> object:
            return self._runner.reproducing(method, args)

        with self._as_an_executor():
            return shrink.reproduce(ask, self._assignment.backend, case, self._assignment.timeout, budget)

    def bench(self) -> BackendFixture:
        """For the caller's ordinary tests."""
        try:
            return self._runner.bench
        except DeviceAbsent as absent:
            raise UsageError(f"backend {self._assignment.backend.name} is absent: {absent}.") from None

    def close(self) -> None:
        """There is no process to end."""
