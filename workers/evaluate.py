"""Runs one call on a backend and judges the answer. No process, store or Ray is involved."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch

from farm import Backend, Bypassed, Call, Promise, Unjudgeable, Unsupported, layout_of
from farm.authoring import CallOutputs, Context, Fault, describe_error
from farm.model import LAYOUTS, Detail, Result, Verdict
from farm.model.dtypes import parse_dtype, parse_narrowed
from farm.model.errors import unknown_name_error

from .compilers import GraphBackend
from .judge import judge, judge_error, reference, sharing
from .narrowing import Narrowing
from .tensors import describe_inputs
from .torch_internals import native_and_ieee
from .verdict_cache import KnownPasses

_NO_PROMISE = Promise()
_TRACEBACK_FRAMES = 8
_IS_VARIANT: dict[str, Callable[[Call], object]] = {
    "gradient": lambda call: call.backward or (call.program and call.program.gradients),
    "out": lambda call: call.out is not None,
    "inplace": lambda call: call.in_place,
    "error": lambda call: call.invalid,
}


def evaluate(call: Call, backend: Backend, context: Context = contextlib.nullcontext) -> Verdict:
    """The verdict on one call, under the same torch settings as in an executor."""
    with native_and_ieee():
        return Evaluator(backend, context).result(call).verdict


def check_declarations(backend: Backend) -> None:
    """Raises UsageError for a misspelt name, which would otherwise silently skip cases."""
    for dtype in backend.dtypes or ():
        parse_dtype(dtype)
    for dtype in backend.narrows:
        parse_narrowed(dtype)
    for what, names, known in (
        ("layout", backend.layouts or (), (*LAYOUTS, "sparse")),
        ("variant", backend.unsupported_variants, _IS_VARIANT),
    ):
        if unknown := [name for name in names if name not in known]:
            raise unknown_name_error(what, unknown[0], known)


def require_declared(call: Call, backend: Backend) -> None:
    """Raises Unsupported for whatever the backend declares that it lacks."""
    needed = {call.dtype, *(call.program.dtypes if call.program else ())}
    if backend.dtypes is not None and (lacking := needed.difference(map(parse_dtype, backend.dtypes))):
        raise Unsupported(f"the backend has no {min(lacking)}")
    for variant in backend.unsupported_variants:
        if _IS_VARIANT[variant](call):
            raise Unsupported(f"the backend has no {variant} variant")
    if backend.layouts is not None and (missing := set(map(layout_of, call.tensors())).difference(backend.layouts)):
        raise Unsupported(f"the backend takes no {min(missing)} tensors")


def run_on_backend(call: Call, backend: Backend, context: Context) -> CallOutputs:
    require_declared(call, backend)
    try:
        return backend.run(call, context)
    except Exception as error:
        # An invalid call's error arrives as the cause of a Rejected.
        for each in (error, error.__cause__ or error):
            if isinstance(each, tuple(backend.unsupported_errors)):
                raise Unsupported(describe_error(each)) from error
        raise


class Evaluator:
    """Evaluates calls on one backend. `promise` is the accuracy that farm.toml declares for it.

    With `passes`, it serves only the one case that they belong to.
    """

    def __init__(
        self,
        backend: Backend,
        context: Context,
        promise: Promise = _NO_PROMISE,
        narrowing: Narrowing | None = None,
        passes: KnownPasses | None = None,
    ) -> None:
        self._passes = passes
        self._backend = backend
        self._context = context
        self._promise = promise
        self._narrowing = narrowing or Narrowing(backend.narrows)

    def result(self, call: Call, before_judging: Callable[[], None] = lambda: None) -> Result:
        """The verdict with its log, ATen ops and promise. The caller fills in the case's id."""
        observed: CallOutputs | BaseException
        try:
            call = self._narrowing.call(call)
            observed = run_on_backend(call, self._backend, self._context)
        except (Unsupported, Bypassed) as why:
            # A device's fault can look like any error, even like one that means `unsupported`.
            self._backend.check_health()
            return Result("", Verdict("unsupported" if isinstance(why, Unsupported) else "bypassed", str(why)))
        except torch.OutOfMemoryError as error:
            # A leak or another program may have taken the memory. Either way the case has not run.
            self._backend.check_health()
            return Result("", Verdict("missing", f"the device had no room for it: {describe_error(error)}"))
        except (Exception, SystemExit) as error:  # noqa: BLE001
            observed = error
            # If this raises, the executor ends, and the case is reported as the cause.
            self._backend.check_health()
        before_judging()
        try:
            result = self._judge_unless_known(call, observed)
            # A Fault, such as a stray write, is the backend's own whatever the control does.
            result = result if isinstance(observed, Fault) else self._require_own_failure(call, result)
            return self._with_stage(call, result)
        except Exception as error:  # noqa: BLE001
            # The answer may be wrong and nothing has checked it, so the run is incomplete.
            verdict = Verdict("missing", f"the judge itself failed: {describe_error(error)}")
            return Result("", verdict, log=traceback.format_exc())

    def batch_results(self, calls: Sequence[Call]) -> Iterator[tuple[int, Result]]:
        """The results that a batch can settle, by position. Any other verdict has to be confirmed alone."""
        taken: dict[int, Call] = {}
        for position, call in enumerate(calls):
            with contextlib.suppress(Unsupported):
                require_declared(narrowed := self._narrowing.call(call), self._backend)
                taken[position] = narrowed
        positions = list(taken)
        for n, observed in self._backend.run_batch(list(taken.values()), self._context):
            with contextlib.suppress(Exception):
                result = self.judge(taken[positions[n]], observed)
                if result.verdict.status in ("pass", "bypassed", "unjudged"):
                    yield positions[n], result

    def _judge_unless_known(self, call: Call, observed: CallOutputs | BaseException) -> Result:
        if self._passes is None or not isinstance(observed, CallOutputs):
            return self.judge(call, observed)
        return self._passes.result(observed, partial(self.judge, call, observed))

    def judge(self, call: Call, observed: CallOutputs | BaseException) -> Result:
        """Judges what the backend returned or raised."""
        native = reference.run_native(call)
        promise, log = self._promise | call.promise, ""
        try:
            if isinstance(observed, CallOutputs):
                promise |= observed.promise
                observed, native = self._narrowing.outputs(call, observed, native)
                verdict = judge(call, observed, native, promise, partial(self._draw_again, call))
                if verdict.status == "pass" and self._backend.keeps_views:
                    verdict = sharing.mismatch(call, observed, native.returned) or verdict
                # A wrong answer is the backend's own unless it is eager torch's, in its bits and in what it shares.
                is_own = verdict.status == "fail" and (verdict.reason == "aliased" or not native.equals(observed))
                if observed.bypassed and not is_own:
                    verdict = Verdict("bypassed", observed.bypassed)
            elif isinstance(observed, Fault):
                raise observed
            elif (verdict := judge_error(call, observed, native)).status == "fail":
                log = "".join(traceback.format_exception(observed, limit=-_TRACEBACK_FRAMES))
        except Fault as fault:
            verdict, log = Verdict("fail", str(fault), fault.reason, "structure"), fault.log
        except (Unjudgeable, Unsupported) as why:
            verdict = Verdict("unjudged" if isinstance(why, Unjudgeable) else "unsupported", str(why))
        detail = cast(Detail, dict(call.detail or {}))
        if verdict.status == "fail":
            detail["inputs"] = describe_inputs(call)
            if call.kernel:
                detail["raw_kernel"] = call.kernel.name
        if detail:
            verdict = replace(verdict, detail=detail | (verdict.detail or {}))
        aten = observed.aten if isinstance(observed, CallOutputs) and observed.aten else native.aten
        return Result("", verdict, aten=aten, promise=str(promise), log=log)

    def _require_own_failure(self, call: Call, result: Result) -> Result:
        if result.verdict.status != "fail" or (control := self._backend.control(call)) is None:
            return result
        without = Evaluator(control, contextlib.nullcontext, self._promise).result(call).verdict
        if without.status not in ("fail", "unsupported"):
            return result
        why = "it fails without the device too" if without.status == "fail" else "it fails, and its control cannot run"
        return replace(result, verdict=Verdict("unjudged", f"{why}: {without.message}"))

    def _with_stage(self, call: Call, result: Result) -> Result:
        """Walks back through the stages for as long as they fail in the same way.

        A stage that cannot run the call cannot be cleared, so it is named too.
        """
        verdict, suspects = result.verdict, [self._backend.stage]
        if verdict.status != "fail" or not (stages := self._backend.earlier_stages()):
            return result
        for earlier in reversed(stages):
            theirs = self._verdict_of(earlier, call)
            if theirs.status == "fail" and _is_same_failure(theirs, verdict):
                suspects = [earlier.stage]
            elif theirs.status == "unsupported":
                suspects.insert(0, earlier.stage)
            else:
                break
        stage = Detail(stage=" or ".join(suspects))
        return replace(result, verdict=replace(verdict, detail=(verdict.detail or Detail()) | stage))

    def verdict_at(self, stage: str, call: Call, draft: bool = False) -> Verdict:
        """Runs a call only up to the stage at which a like call has failed. That spares the later stages' time."""
        backend = next((x for x in self._backend.earlier_stages() if x.stage == stage), self._backend)
        backend = backend.draft() if draft and isinstance(backend, GraphBackend) else backend
        verdict = self._verdict_of(backend, self._narrowing.call(call))
        self._backend.check_health()
        return replace(verdict, detail=(verdict.detail or Detail()) | Detail(stage=stage))

    def _verdict_of(self, stage: Backend, call: Call) -> Verdict:
        observed: CallOutputs | Exception
        try:
            observed = replace(run_on_backend(call, stage, self._context), bypassed="")
        except (Unsupported, Bypassed) as why:
            return Verdict("unsupported", str(why))
        except Exception as error:  # noqa: BLE001
            observed = error
        return Evaluator(stage, self._context, self._promise, self._narrowing).judge(call, observed).verdict

    def _draw_again(self, call: Call) -> CallOutputs:
        """The judge needs many draws of a random operator."""
        try:
            return self._backend.run(call, self._context)
        except Fault:
            raise
        except Exception as error:
            log = traceback.format_exc(-_TRACEBACK_FRAMES)
            raise Fault("raised", f"a later draw raised {describe_error(error)}", log) from error


def _is_same_failure(one: Verdict, other: Verdict) -> bool:
    """A later stage may round a wrong answer a little differently, which can change `accuracy` to `values`."""
    return one.reason == other.reason or {one.reason, other.reason} <= {"values", "accuracy", "gradient"}
