"""Lists and runs the cases of one backend, in this process."""

from __future__ import annotations

import contextlib
import importlib
import os
import pkgutil
import sys
import time
import traceback
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import torch

from farm import Call, Case, Group, Suite, Unjudgeable, Unsupported
from farm.authoring.dependencies import SharedSources
from farm.model import Detail, Result, Verdict
from farm.model.errors import unknown_name_error
from farm.model.protocol import ListingOptions, WorkerInfo, WorkerSpec
from farm.model.pytests import TEST
from farm.system.user_code import load_file, user_errors

from . import worker_info
from .backend_fixture import BackendFixture
from .backends.base import Backend, DeviceAbsent
from .judge import judge, judge_error, reference
from .outcome import Bypassed, CallOutputs, Context, Fault, describe_error
from .process.wire import Stage
from .repro.reproducer import Reproducer
from .self_test import known_answers, run_self_test
from .tensors import describe_inputs, digest


class Runner:
    def __init__(self, assignment: WorkerSpec) -> None:
        self._assignment = assignment
        self._spec = assignment.backend
        #: Told of each stage that a case enters.
        self.on_stage: Callable[[Stage], None] | None = None

    @cached_property
    def suites(self) -> dict[str, Suite]:
        if workdir := self._assignment.workdir:
            # Tests open files by relative paths. A copy lacks the folders that git ignores.
            Path(workdir).mkdir(parents=True, exist_ok=True)
            os.chdir(workdir)
        self._import_extensions()
        made = {
            spec.name: pkgutil.resolve_name(spec.implementation)(*([spec.name, Path(spec.path)] if spec.path else []))
            for spec in self._assignment.suites
        }
        users = [suite for suite in made.values() if hasattr(suite, "surroundings")]
        around = SharedSources(self._spec, tuple(kernel for suite in users for kernel in suite.raw_kernels.values()))
        for suite in users:
            suite.surroundings = around
        return made

    def _import_extensions(self) -> None:
        if self._spec.folder and self._spec.folder not in sys.path:
            sys.path.append(self._spec.folder)
        for module in self._spec.imports:
            with user_errors(f"imports of backend {self._spec.name}"):
                importlib.import_module(module)

    @cached_property
    def context(self) -> Context:
        if self._spec.context is None:
            return contextlib.nullcontext
        source, _, name = self._spec.context.rpartition(":")
        with user_errors(f"context of backend {self._spec.name}"):
            module = load_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
            if not callable(function := getattr(module, name, None)):
                raise unknown_name_error("function", name, (n for n, x in vars(module).items() if callable(x)))
        return cast(Context, function)

    @cached_property
    def backend(self) -> Backend:
        self._import_extensions()
        try:
            implementation = pkgutil.resolve_name(self._spec.implementation)
        except ImportError as error:
            raise DeviceAbsent(describe_error(error)) from error
        return cast(Backend, implementation(self._assignment))

    @cached_property
    def bench(self) -> BackendFixture:
        return BackendFixture(self.backend, self.context)

    def catalogue(self) -> WorkerInfo:
        return worker_info.describe_host(self, self._spec)

    def probe(self, catalogued: WorkerInfo) -> WorkerInfo:
        return worker_info.describe_device(self, catalogued)

    def drop_context(self) -> None:
        """From now on, cases run on the built-in backend alone."""
        self.context = contextlib.nullcontext

    def problem(self) -> str:
        """What the device gets wrong in its known-answer test, or nothing."""
        return run_self_test(self.backend)

    def survive(self, which: int) -> None:
        """Makes a trivial call as a case would be made. Only whether it returns matters."""
        self._enter("inputs")
        with contextlib.suppress(Exception):
            backend, context = self.backend, self.context
            self._enter("backend")
            backend.run(known_answers()[which][0], context)

    def list_cases(self, group: Group, scope: ListingOptions) -> list[Case]:
        suite = self.suites[group.suite]
        try:
            cases = list(suite.cases(group, scope.depth, partial(scope.variants.admits, "variant")))
        except Exception:  # noqa: BLE001  (running the placeholder meets the error again, and reports it)
            return [group.placeholder()]
        return [self._traced(case) for case in cases] if scope.trace else cases

    def _traced(self, case: Case) -> Case:
        try:
            return replace(case, aten=reference.native(self.suites[case.suite].inflate(case, 0)).aten)
        except Exception:  # noqa: BLE001  (a case without inputs dispatches nothing)
            return case

    def rehearse(self, case: Case) -> None:
        """Does all that a case does but for the backend's part. Only whether it returns matters."""
        with contextlib.suppress(Exception):
            call = self.inflate(case)
            if (native := reference.native(call)).outcome:
                self._judged(case, reference.functional(call), native.outcome)
            reference.wide(call)

    @cached_property
    def _reproducer(self) -> Reproducer:
        return Reproducer(self, self._spec)

    def reproducing(self, method: str, args: tuple[object, ...]) -> object:
        case: Any = args[0]
        if method == "attempt" or not (tests := self._tests_with(case)):
            return getattr(self._reproducer, method)(*args)
        # An ordinary test offers nothing to shrink.
        return [tests.rerun_script(case, *args[2:], self._assignment.seed)] if method == "scripts" else []

    def _tests_with(self, case: Case) -> Any:
        """The suite, if the case is an ordinary test, which its suite runs and judges."""
        return (
            self.suites[case.suite] if case.variant == TEST and hasattr(self.suites[case.suite], "run_test") else None
        )

    def inflate(self, case: Case) -> Call:
        return self.suites[case.suite].inflate(case, self._assignment.seed)

    def run_case(self, case: Case, inflate: Callable[[Case], Call] | None = None) -> Result:
        self._enter("inputs")
        if tests := self._tests_with(case):
            bench = self.bench
            self._enter("backend")
            return cast(Result, tests.run_test(case, bench, alone=self.on_stage is not None))
        start = time.perf_counter()
        result = self._run_case(case, inflate or self.inflate)
        return replace(result, duration=time.perf_counter() - start)

    def close(self) -> None:
        """Lets ordinary tests tear down their fixtures."""
        for suite in vars(self).get("suites", {}).values():
            if hasattr(suite, "close"):
                suite.close()

    def _enter(self, stage: Stage) -> None:
        if self.on_stage:
            self.on_stage(stage)

    def _run_case(self, case: Case, inflate: Callable[[Case], Call]) -> Result:
        if lacking := self.backend.lacks(case):
            return Result(case.id, Verdict("unsupported", lacking))
        if self._spec.memory and case.memory > self._spec.memory:
            why = f"it needs {case.memory / 2**30:.1f} GiB, and `memory` allows {self._spec.memory / 2**30:.1f}"
            return Result(case.id, Verdict("unsupported", why))
        try:
            call = inflate(case)
        except Exception as error:  # noqa: BLE001
            why = (
                str(error) if isinstance(error, Unjudgeable) else f"its inputs cannot be made: {describe_error(error)}"
            )
            return Result(case.id, Verdict("unjudged", why))
        seed = zlib.crc32(f"{case.id} {self._assignment.seed}".encode())
        torch.default_generator.manual_seed(seed)
        self.backend.seed(seed)
        inputs, context = digest(call), self.context

        self._enter("backend")
        observed: CallOutputs | BaseException
        try:
            observed = self.backend.run(call, context)
        except (Unsupported, Bypassed) as declined:
            status = Verdict("unsupported" if isinstance(declined, Unsupported) else "bypassed", str(declined))
            return Result(case.id, status, digest=inputs)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            observed = error
            # If this raises, the process ends, and the case is reported as its cause.
            self.backend.check_health()

        self._enter("judge")
        return replace(self._judged(case, call, observed), digest=inputs)

    def _judged(self, case: Case, call: Call, observed: CallOutputs | BaseException) -> Result:
        try:
            return self._judge(case, call, observed)
        except Exception as error:  # noqa: BLE001
            # The answer may be wrong, and nobody has looked at it. That makes the run incomplete.
            why = f"the judge itself failed: {describe_error(error)}"
            return Result(case.id, Verdict("missing", why), log=traceback.format_exc())

    def _draw_again(self, call: Call) -> CallOutputs:
        try:
            return self.backend.run(call, self.context)
        except Fault:
            raise
        except Exception as error:
            raise Fault("raised", f"a later draw raised {describe_error(error)}", traceback.format_exc(-8)) from error

    def _judge(self, case: Case, call: Call, observed: CallOutputs | BaseException) -> Result:
        native = reference.native(call)
        promise, log = self._spec.promise | call.promise, ""
        try:
            if isinstance(observed, CallOutputs):
                promise |= observed.promise
                verdict = judge(call, observed, native, promise, partial(self._draw_again, call))
                if observed.idle and (verdict.status != "fail" or native.equals(observed)):
                    verdict = Verdict("bypassed", observed.idle)
            elif isinstance(observed, Fault):
                raise observed
            else:
                verdict = judge_error(call, observed, native)
                log = "".join(traceback.format_exception(observed, limit=-8)) if verdict.status == "fail" else ""
        except Fault as fault:
            verdict, log = Verdict("fail", str(fault), fault.reason, "structure"), fault.log
        except Unjudgeable as why:
            verdict = Verdict("unjudged", str(why))
        detail = cast(Detail, dict(call.detail or {}))
        if verdict.status == "fail":
            detail["inputs"] = describe_inputs(call)
        if detail:
            verdict = replace(verdict, detail=detail | (verdict.detail or {}))
        aten = observed.aten if isinstance(observed, CallOutputs) and observed.aten else native.aten
        return Result(case.id, verdict, aten=aten, promise=str(promise), log=log)
