"""The requests that a supervisor sends to an executor. A request's type parameter is the type of its reply."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from farm.model import Case, Group, Result, Verdict
from farm.model.protocol import ListingOptions, WorkerInfo
from farm.model.result import ShrunkProgram

if TYPE_CHECKING:
    from ..runner import Runner

T = TypeVar("T")
#: One step towards a smaller case: the name of an edit in `repro.edits`, and its arguments.
Edit = tuple[Any, ...]


class Request(ABC, Generic[T]):
    #: Whether the executor reports each stage that it enters. That costs one message for each stage.
    staged: bool = False
    #: Whether the executor still counts as fresh afterwards.
    keeps_fresh = False
    #: Whether it computes on the device, and whether it starts the device. What starting takes is not limited.
    needs_device = starts_device = False

    @abstractmethod
    def handle(self, runner: Runner) -> T:
        """Runs in the executor."""


class LoadSuites(Request[None]):
    keeps_fresh = True

    def handle(self, runner: Runner) -> None:
        # The next request meets any error again, and reports it.
        with contextlib.suppress(Exception):
            _ = runner.suites


class DescribeHost(Request[WorkerInfo]):
    def handle(self, runner: Runner) -> WorkerInfo:
        return runner.describe_host()


@dataclass(frozen=True)
class DescribeDevice(Request[WorkerInfo]):
    host: WorkerInfo
    starts_device = True

    def handle(self, runner: Runner) -> WorkerInfo:
        return runner.describe_device(self.host)


class StartDevice(Request[None]):
    starts_device = True

    def handle(self, runner: Runner) -> None:
        runner.start_device()


class SelfTest(Request[str]):
    needs_device = True

    def handle(self, runner: Runner) -> str:
        return runner.self_test()


@dataclass(frozen=True)
class ListCases(Request[list[Case]]):
    group: Group
    options: ListingOptions
    keeps_fresh = True

    def handle(self, runner: Runner) -> list[Case]:
        return runner.list_cases(self.group, self.options)


@dataclass(frozen=True)
class TraceCases(Request[list[Case]]):
    cases: list[Case]

    def handle(self, runner: Runner) -> list[Case]:
        return list(map(runner.with_aten_ops, self.cases))


@dataclass(frozen=True)
class RunCase(Request[Result]):
    case: Case
    staged: bool = False
    #: Whether to run on the built-in backend alone. The executor must be fresh, and must not be used again.
    without_context: bool = False
    needs_device = True

    def handle(self, runner: Runner) -> Result:
        if self.without_context:
            runner.context = contextlib.nullcontext
        return runner.run_case(self.case)


@dataclass(frozen=True)
class RunBatch(Request[dict[str, Result]]):
    cases: list[Case]
    needs_device = True

    def handle(self, runner: Runner) -> dict[str, Result]:
        return runner.run_batch(self.cases)


@dataclass(frozen=True)
class RunReference(Request[None]):
    case: Case

    def handle(self, runner: Runner) -> None:
        runner.run_reference(self.case)


@dataclass(frozen=True)
class RunTrivialCall(Request[None]):
    index: int
    staged = needs_device = True

    def handle(self, runner: Runner) -> None:
        runner.run_trivial_call(self.index)


@dataclass(frozen=True)
class TryEdits(Request[Verdict]):
    case: Case
    edits: tuple[Edit, ...]
    #: The stage of a compiler at which the case fails, if that is known.
    stage: str = ""
    #: Whether that stage may take shortcuts: see `GraphBackend.draft`.
    draft: bool = False
    staged = needs_device = True

    def handle(self, runner: Runner) -> Verdict:
        return runner.reproducer.try_edits(self.case, self.edits, self.stage, self.draft)


@dataclass(frozen=True)
class ProposeEdits(Request[list[Edit]]):
    case: Case
    edits: tuple[Edit, ...]
    verdict: Verdict
    #: Whether to propose only the edits that remove a program's ops and features.
    only_program: bool

    def handle(self, runner: Runner) -> list[Edit]:
        return runner.reproducer.propose_edits(self.case, self.edits, self.verdict, self.only_program)


@dataclass(frozen=True)
class DescribeProgram(Request[ShrunkProgram | None]):
    case: Case
    edits: tuple[Edit, ...]

    def handle(self, runner: Runner) -> ShrunkProgram | None:
        return runner.reproducer.describe_program(self.case, self.edits)


@dataclass(frozen=True)
class WriteScripts(Request[list[str] | Verdict]):
    case: Case
    edits: tuple[Edit, ...]
    verdict: Verdict
    timeout: float

    def handle(self, runner: Runner) -> list[str] | Verdict:
        return runner.reproducer.write_scripts(self.case, self.edits, self.verdict, self.timeout)


class Close(Request[None]):
    def handle(self, runner: Runner) -> None:
        runner.close()
