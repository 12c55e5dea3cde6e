"""The requests that make an executor hold a task and a candidate. It then runs their cases as it would any others."""

from __future__ import annotations

import contextlib
import pickle
import pkgutil
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from farm import Call, Case, Depth, Group, Unjudgeable
from farm.authoring import DeviceAbsent, Fault, describe_error
from farm.model import Verdict
from farm.model.errors import UsageError
from farm.model.verification import Plan, Scope

from ..process.messages import Request

if TYPE_CHECKING:
    from ..runner import Runner

SUITE = "verify"


class VerifySuite:
    """The one suite of such an executor."""

    def __init__(self, task: Any) -> None:
        self.task = task
        self.candidate: Any = None
        self.pair: Any = None
        #: Closing this puts back what the cases needed to change in the caller's modules.
        self.borrowed = contextlib.ExitStack()

    def inflate(self, case: Case, seed: int) -> Call:
        call: Call = self.pair.inflate(case, seed)
        return call


@dataclass(frozen=True)
class Pickled:
    """It is unpickled while its request is handled, so that an error or a crash there is reported."""

    data: bytes


def _unpickled(value: Any) -> Any:
    try:
        return pickle.loads(value.data) if isinstance(value, Pickled) else value
    except Exception as error:
        raise UsageError(f"another process cannot load the code: {describe_error(error)}") from error


def _pairs(name: str) -> Any:
    # The workers' package does not import the suites'.
    return pkgutil.resolve_name(f"farm.suites.loaders.pairs.{name}")


def _suite(runner: Runner) -> VerifySuite:
    suite: Any = runner.suites[SUITE]
    assert isinstance(suite, VerifySuite)
    return suite


@dataclass(frozen=True)
class LoadTask(Request[Verdict | UsageError | None]):
    #: A TaskSpec, which may be pickled.
    spec: Any
    keeps_calls: bool

    def handle(self, runner: Runner) -> Verdict | UsageError | None:
        try:
            _ = runner.backend
            suite: Any = VerifySuite(_pairs("task:TaskCalls")(_unpickled(self.spec), self.keeps_calls))
            runner.suites[SUITE] = suite
            _ = suite.task.space
        except (UsageError, DeviceAbsent) as error:
            return UsageError(str(error))
        except Unjudgeable as why:
            return Verdict("unjudged", str(why))
        return None


@dataclass(frozen=True)
class LoadCandidate(Request[Verdict | UsageError | None]):
    #: A function, a module, a class or a path, which may be pickled.
    subject: Any
    scope: Scope

    def handle(self, runner: Runner) -> Verdict | UsageError | None:
        suite = _suite(runner)
        try:
            suite.borrowed.close()
            suite.candidate = _pairs("candidate:Candidate")(lambda: _unpickled(self.subject), suite.task, self.scope)
        except UsageError as error:
            return error
        except Fault as fault:
            return Verdict("fail", str(fault), fault.reason, "structure")
        return None


@dataclass(frozen=True)
class PlanCases(Request[Plan | Verdict | UsageError]):
    name: str
    depth: Depth

    def handle(self, runner: Runner) -> Plan | Verdict | UsageError:
        suite = _suite(runner)
        group, device = Group(SUITE, self.name, suite.task.dtype), runner.spec.backend.device or "cpu"
        try:
            suite.pair = _pairs("pair:Pair")(suite.task, suite.candidate, group, device)
            suite.borrowed.enter_context(suite.pair.borrowed(runner.spec.seed))
            plan: Plan = suite.pair.plan(self.depth)
        except UsageError as error:
            return error
        except Unjudgeable as why:
            return Verdict("unjudged", str(why))
        return plan


class PrepareScripts(Request[None]):
    def handle(self, runner: Runner) -> None:
        from ..repro.reproducer import Reproducer

        suite = _suite(runner)
        suite.pair.for_scripts = True
        backend = replace(runner.spec.backend, folder=suite.candidate.folder, env={})
        runner.spec = replace(runner.spec, backend=backend)
        runner.reproducer = Reproducer(runner)
