"""Loads a worker's suites and backend, and lists and runs cases in this process."""

import contextlib
import importlib
import os
import pkgutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import cast

from farm import Backend, Call, Case, Group, Suite, Unjudgeable
from farm.authoring import BackendOptions, Context, DeviceAbsent, Submodule, describe_error
from farm.model import MODEL_VARIANT, Result, Verdict
from farm.model.errors import UsageError
from farm.model.protocol import BackendSpec, ListingOptions, WorkerInfo, WorkerSpec
from farm.model.pytests import TEST
from farm.system.user_code import load_object, user_errors

from . import worker_info
from .backend_fixture import BackendFixture
from .compilers import GraphBackend
from .evaluate import Evaluator, check_declarations
from .host_cache import HostCache
from .judge import reference
from .models.evaluator import ModelEvaluator
from .models.reproducer import ModelReproducer
from .process.wire import Stage
from .repro.reproducer import Reproducer
from .self_test import known_answers, run_self_test
from .suite_protocols import KeepsInputs, ModelSource, ProgramGenerator, PytestRunner, TorchSuite
from .tensors import digest
from .verdict_cache import KnownPasses, VerdictCache

# A suite's inputs come in records of up to a megabyte, so they get few and large files.
_INPUT_FILES = 256


class Runner:
    def __init__(self, spec: WorkerSpec, caches: bool = False) -> None:
        """`caches` is for an executor. Any other process may hold code that the spec does not tell of."""
        self.spec = spec
        self._inputs = HostCache(spec, "inputs", _INPUT_FILES) if caches else None
        self._verdicts = VerdictCache(spec) if caches else None
        #: Called when a case enters each stage.
        self.on_stage: Callable[[Stage], None] | None = None
        #: Whether a case may have written to memory that later cases will use.
        self.may_be_corrupted = False
        self.reproducer: Reproducer = ModelReproducer(self)
        self._pytest_suites: dict[str, PytestRunner] = {}

    @cached_property
    def suites(self) -> dict[str, Suite]:
        if workdir := self.spec.workdir:
            # Tests open files by relative paths. A copy of the project lacks the folders that git ignores.
            Path(workdir).mkdir(parents=True, exist_ok=True)
            os.chdir(workdir)
        self._import_extensions()
        suites = {
            spec.name: pkgutil.resolve_name(spec.implementation)(*([spec.name, Path(spec.path)] if spec.path else []))
            for spec in self.spec.suites
        }
        self._pytest_suites = {name: suite for name, suite in suites.items() if isinstance(suite, PytestRunner)}
        for suite in suites.values():
            if self._inputs and isinstance(suite, KeepsInputs):
                suite.keep_inputs_in(self._inputs)
        return suites

    @cached_property
    def _torch_suites(self) -> set[str]:
        return {name for name, suite in self.suites.items() if isinstance(suite, TorchSuite) and suite.calls_torch}

    def _import_extensions(self) -> None:
        spec = self.spec.backend
        if spec.folder and spec.folder not in sys.path:
            sys.path.append(spec.folder)
        for module in spec.imports:
            with user_errors(f"imports of backend {spec.name}"):
                importlib.import_module(module)

    @cached_property
    def context(self) -> Context:
        spec = self.spec.backend
        if spec.context is None:
            return contextlib.nullcontext
        with user_errors(f"context of backend {spec.name}"):
            return cast(Context, load_object(spec.context, "function"))

    @cached_property
    def backend(self) -> Backend:
        """Raises DeviceAbsent, or UsageError for a mistake in a user's class."""
        self._import_extensions()
        spec = self.spec.backend
        # The context is loaded only if the backend enters it, because attribution needs executors that never do.
        options = BackendOptions(
            spec.device,
            self.spec.device_index,
            oclgrind=spec.oclgrind,
            context=(lambda: self.context()) if spec.context else None,
            options=spec.options,
            mode=spec.mode,
            hook=spec.hook,
        )
        backend = (_load_custom_backend if spec.custom else _load_backend)(spec, options)
        backend.narrows = (*backend.narrows, *spec.narrows)
        return backend

    @cached_property
    def fixture(self) -> BackendFixture:
        return BackendFixture(self.spec, self.backend, self.context)

    def _evaluator(self, passes: KnownPasses | None = None) -> Evaluator:
        return Evaluator(self.backend, self.context, self.spec.backend.promise, passes=passes)

    def describe_host(self) -> WorkerInfo:
        return worker_info.describe_host(self)

    def describe_device(self, host: WorkerInfo) -> WorkerInfo:
        return worker_info.describe_device(self, host)

    def start_device(self) -> None:
        """Makes the device create its context. The next request meets any error again, and reports it."""
        with contextlib.suppress(Exception):
            _ = self.suites
            self.backend.check_health()

    def self_test(self) -> str:
        """What the device gets wrong in its self-test, or an empty string."""
        # A user's backend may implement any few operators.
        return run_self_test(self.backend, must_answer=not (self.spec.backend.custom or self.spec.backend.hook))

    def run_trivial_call(self, index: int) -> None:
        """Shows whether the simplest calls kill the process too. The answer does not matter."""
        self._enter("inputs")
        with contextlib.suppress(Exception):
            backend, context = self.backend, self.context
            self._enter("backend")
            backend.run(known_answers()[index][0], context)

    def run_reference(self, case: Case) -> None:
        """Shows whether a case kills the process without its backend. The verdict does not matter."""
        with contextlib.suppress(Exception):
            call = self.inflate(case)
            if (native := reference.run_native(call)).returned:
                with contextlib.suppress(Exception):
                    self._evaluator().judge(reference.as_functional(call), native.returned)
            reference.run_in_float64(call)

    def list_cases(self, group: Group, options: ListingOptions) -> list[Case]:
        suite = self.suites[group.suite]
        try:
            if options.explored and isinstance(suite, ProgramGenerator):
                return list(filter(None, (suite.generated(*each) for each in options.explored if each[0] == group)))
            return list(suite.cases(group, options.depth, partial(options.variants.admits, "variant")))
        except Exception:  # noqa: BLE001  (running the placeholder meets the error again, and reports it)
            return [group.placeholder()]

    def with_aten_ops(self, case: Case) -> Case:
        try:
            return replace(case, aten=reference.run_native(self.suites[case.suite].inflate(case, 0)).aten)
        except Exception:  # noqa: BLE001  (a case without inputs dispatches nothing)
            return case

    def pytest_suite_of(self, case: Case) -> PytestRunner | None:
        """The case's suite, if the case is a pytest test."""
        return self._pytest_suites.get(case.suite) if case.variant == TEST and self.suites else None

    def inflate(self, case: Case) -> Call:
        return self.suites[case.suite].inflate(case, self.spec.seed)

    def submodules(self, case: Case) -> Sequence[Submodule]:
        """There are none unless the case is a whole model."""
        suite = self.suites[case.suite]
        is_model = case.variant == MODEL_VARIANT and isinstance(suite, ModelSource)
        return cast(ModelSource, suite).submodules(case, self.spec.seed) if is_model else ()

    def _evaluator_for(self, case: Case, passes: KnownPasses | None) -> Evaluator | ModelEvaluator:
        if not (parts := self.submodules(case)):
            return self._evaluator(passes)
        return ModelEvaluator(self.backend, self.context, self.spec.backend.promise, parts, self.inflate, self._enter)

    def run_case(self, case: Case, inflate: Callable[[Case], Call] | None = None) -> Result:
        self._enter("inputs")
        if suite := self.pytest_suite_of(case):
            fixture = self.fixture
            self._enter("backend")
            return suite.run_test(case, fixture, alone=self.on_stage is not None)
        start = time.perf_counter()
        if why := self._why_unsupported(case):
            return Result(case.id, Verdict("unsupported", why), time.perf_counter() - start)
        try:
            call = (inflate or self.inflate)(case)
        except ChildProcessError as error:
            return Result(case.id, Verdict("missing", f"its cases could not be listed: {error}"))
        except Exception as error:  # noqa: BLE001
            why = f"its inputs cannot be made: {describe_error(error)}"
            verdict = Verdict("unjudged", str(error) if isinstance(error, Unjudgeable) else why)
            return Result(case.id, verdict, time.perf_counter() - start)
        self.fixture.seed(case.id)
        inputs = digest(call)
        # An edited call is not the case's. A case that runs alone is suspected of a crash, which may be the judge's.
        verdicts = None if inflate or self.on_stage else self._verdicts
        passes = verdicts.known_passes(case, call, inputs, self.backend) if verdicts else None
        evaluator = self._evaluator_for(case, passes)
        self._enter("backend")
        result = evaluator.result(call, before_judging=partial(self._enter, "judge"))
        if result.verdict.reason == "raised":
            # The judge may have called the backend again, as it does for a random operator.
            self.backend.check_health()
        # Raw kernels and users' operators run between guard bands, which catch their stray writes.
        if result.verdict.status == "fail" and not (call.kernel or call.custom):
            self.may_be_corrupted |= case.variant == "out" or result.verdict.reason == "out-of-bounds"
        return replace(result, case=case.id, digest=inputs, duration=time.perf_counter() - start)

    def run_to_stage(self, stage: str, call: Call, draft: bool) -> Verdict:
        self._enter("backend")
        return self._evaluator().verdict_at(stage, call, draft)

    def run_batch(self, cases: Sequence[Case]) -> dict[str, Result]:
        """The results of the cases that the backend can settle together, by id."""
        start, calls = time.perf_counter(), {}
        for case in cases if self.backend.batches else ():
            with contextlib.suppress(Exception):
                if not (case.variant == MODEL_VARIANT or self.pytest_suite_of(case) or self._why_unsupported(case)):
                    calls[case.id] = self.inflate(case)
        ids, digests = list(calls), list(map(digest, calls.values()))
        settled = dict(self._evaluator().batch_results(list(calls.values()))) if calls else {}
        if isinstance(self.backend, GraphBackend):
            self.backend.prepare_reruns([x for n, x in enumerate(calls.values()) if n not in settled], self.context)
        share = (time.perf_counter() - start) / max(len(settled), 1)
        return {ids[n]: replace(x, case=ids[n], digest=digests[n], duration=share) for n, x in settled.items()}

    def _why_unsupported(self, case: Case) -> str | None:
        if case.suite in self._torch_suites and (why := self.backend.why_unsupported(case)):
            return why
        if (limit := self.spec.backend.memory) and case.memory > limit:
            return f"it needs {case.memory / 2**30:.1f} GiB, and `memory` allows {limit / 2**30:.1f}"
        return None

    def close(self) -> None:
        for suite in self._pytest_suites.values():
            suite.close()

    def _enter(self, stage: Stage) -> None:
        if self.on_stage:
            self.on_stage(stage)


def _load_backend(spec: BackendSpec, options: BackendOptions) -> Backend:
    try:
        implementation = pkgutil.resolve_name(spec.implementation)
    except ImportError as error:
        raise DeviceAbsent(describe_error(error)) from error
    return cast(Backend, implementation(options))


def _load_custom_backend(spec: BackendSpec, options: BackendOptions) -> Backend:
    target = spec.implementation
    with user_errors(f"kind of backend {spec.name}"):
        implementation = load_object(target, "class")
        if not (isinstance(implementation, type) and issubclass(implementation, Backend)):
            raise UsageError(f"{target} must be a subclass of farm.Backend.")
    with user_errors(target.rpartition(":")[0], passing=(DeviceAbsent,)):
        backend = implementation(options)
        check_declarations(backend)
    return backend
