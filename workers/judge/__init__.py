"""The judge: decides whether an outcome is right. docs/judge.md gives the rules and their reasons."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from farm import Call, Promise, Unjudgeable
from farm.authoring.suite import leaves
from farm.model import Detail, Verdict

from ..outcome import CallOutputs, Rejected, aligned, describe_error
from ..tensors import bits_differ
from . import reference, structure
from .builtin import judge_builtin
from .cross_check import cross_check
from .formats import Format, format_of, is_inexact, to_array, widened
from .measure import distance
from .random_ops import judge_draws
from .reference import NativeReference
from .same_as_reference import require_own_fault
from .values import ValueComparison
from .write_order import other_orders

# A plain refusal is no wrong answer. A `view` that fails somewhere inside is one, and is worded otherwise.
_REFUSES_LAYOUT = re.compile(
    r"(must|should|to) be (a )?contiguous|(requires|expected) (a )?contiguous"
    r"|is_contiguous\(|unsupported memory format|unresolved conjugate",
    re.IGNORECASE,
)


def judge(
    call: Call, observed: CallOutputs, native: NativeReference, promise: Promise, draw_again: Callable[[], CallOutputs]
) -> Verdict:
    """The verdict on a call that finished. Raises Unjudgeable where there is no reference to trust, or a Fault."""
    if call.builtin is not None:
        return judge_builtin(call, observed, promise)
    if call.invalid:
        return Verdict("fail", "it accepted a call that the CPU rejects", "not-raised", "structure")
    if observed.inferred:
        return _judge_inference(call, observed, native)
    verdicts = [
        _placed(require_own_fault(call, each, _judge_one(call, each, native, promise, draw_again)), call, each)
        for each in (observed, *observed.repeats)
    ]
    worst = max(verdicts, key=lambda verdict: (verdict.status == "fail", verdict.error or 0))
    if observed.path:
        worst = replace(
            worst, detail=(worst.detail or Detail()) | Detail(paths=[x.path for x in (observed, *observed.repeats)])
        )
    # Poison in an output may also have been read from a guard band.
    from_band = observed.suspicion and (worst.reason, observed.suspicion[0]) == ("unwritten", "out-of-bounds")
    if observed.suspicion and (worst.reason == "values" or from_band):
        reason, evidence = observed.suspicion
        return replace(worst, reason=reason, message=f"{evidence}: {worst.message}")
    return worst


def _placed(verdict: Verdict, call: Call, outcome: CallOutputs) -> Verdict:
    """Says of a failure that it is in a gradient, and on which of the backend's paths."""
    if verdict.status != "fail":
        return verdict
    reason = "gradient" if call.backward and verdict.reason == "values" else verdict.reason
    return replace(verdict, reason=reason, message=": ".join(filter(None, [outcome.path, verdict.message])))


def _judge_inference(call: Call, observed: CallOutputs, native: NativeReference) -> Verdict:
    if native.error and call.declared_on("cpu") and not is_lacking(native.error):
        return Verdict("fail", f"the CPU refuses this call: {describe_error(native.error)}", "not-raised", "structure")
    if native.outcome is None:
        raise Unjudgeable(f"the CPU cannot run it, to compare with: {describe_error(native.error or Exception())}")
    observed = structure.without_scratch(call, aligned(observed, native.outcome), native.outcome)
    return structure.mismatch(call, observed, native.outcome, native.outcome) or Verdict("pass", rule="structure")


def _judge_one(
    call: Call, observed: CallOutputs, native: NativeReference, promise: Promise, draw_again: Callable[[], CallOutputs]
) -> Verdict:
    if promise.finite_only and not all(widened(x).isfinite().all() for x in call.tensors()):
        return Verdict("unsupported", "it promises to handle finite inputs only")
    try:
        wide, random = reference.trusted(call)
    except Unjudgeable:
        if native.error is None or not call.declared_on("cpu") or is_lacking(native.error):
            raise
        return Verdict("fail", f"the CPU refuses this call: {describe_error(native.error)}", "not-raised", "structure")
    observed = structure.without_scratch(call, aligned(observed, wide), native.outcome)
    if fault := structure.mismatch(call, observed, wide, native.outcome):
        return fault
    if call.traits.kind == "uninitialised":
        return Verdict("pass", rule="structure")

    given = list(call.tensors())
    written = written_inputs(given, native, wide)
    for position, (before, after) in enumerate(zip(given, observed.inputs, strict=True)):
        may_change = position in (*written, *observed.reused) or (random and _is_returned(after, observed))
        if not may_change and bits_differ(before, after):
            return Verdict("fail", f"it changed its tensor argument {position}", "input-changed", "structure")
        if position in written and after.shape != wide.inputs[position].shape:
            return Verdict("fail", f"it left tensor argument {position} in another shape", "shape", "structure")

    def results(outcome: CallOutputs) -> list[Tensor]:
        return [x for x in outcome.outputs if x is not None] + [outcome.inputs[n] for n in written]

    with np.errstate(all="ignore"):
        if not random:
            return _judge_values(call, given, observed, wide, results, promise)
        if call.traits.support:
            return judge_draws(call, results(observed)[0], draw_again)
    raise Unjudgeable("it draws random numbers on the way to its answer, so no reference can follow it")


def judge_error(call: Call, error: BaseException, native: NativeReference) -> Verdict:
    """The verdict on a call that raised."""
    if is_lacking(error):
        return Verdict("unsupported", describe_error(error))
    if isinstance(error, Rejected):
        return Verdict("pass", rule="structure")
    if _REFUSES_LAYOUT.search(str(error)) and any(x.is_conj() or not x.is_contiguous() for x in _memory_of(call)):
        return Verdict("unsupported", describe_error(error))
    if native.error is not None:
        # If the CPU also raises in float64, the fault is in the arguments and not in the backend.
        reference.trusted(call)
    return require_own_fault(call, error, Verdict("fail", describe_error(error), "raised", "structure"))


def _memory_of(call: Call) -> list[Tensor]:
    return [
        *call.tensors(),
        *(x for x in leaves([call.out, call.backward and call.backward.cotangents]) if x is not None),
    ]


def is_lacking(error: BaseException) -> bool:
    """Whether this is how torch says that a device has no kernel for an operator or a dtype."""
    return isinstance(error, NotImplementedError) or "not implemented for '" in str(error)


def _is_returned(argument: Tensor, observed: CallOutputs) -> bool:
    """A random in-place op can leave the reference's argument as it was, by chance."""
    return any(output is not None and not bits_differ(output, argument) for output in observed.outputs)


def written_inputs(given: Sequence[Tensor], native: NativeReference, wide: CallOutputs) -> list[int]:
    """The positions of the tensor arguments that the call is meant to change."""
    before = given if native.outcome else map(widened, given)
    after = (native.outcome or wide).inputs
    return [position for position, pair in enumerate(zip(before, after, strict=True)) if bits_differ(*pair)]


def _storage_format(call: Call, tensors: Sequence[Tensor]) -> Format:
    formats = [format_of(x.dtype) for x in tensors if is_inexact(x.dtype)]
    # Integers become floats of the default dtype, even on the way to a wider answer.
    formats += [] if is_inexact(getattr(torch, call.dtype)) else [format_of(torch.float32)]
    return max(formats, key=lambda format: format.eps, default=format_of(torch.float32))


def _judge_values(
    call: Call,
    given: Sequence[Tensor],
    observed: CallOutputs,
    wide: CallOutputs,
    results: Callable[[CallOutputs], list[Tensor]],
    promise: Promise,
) -> Verdict:
    invariants = call.traits.invariants

    def pick(outcome: CallOutputs) -> Sequence[Tensor]:
        return invariants(call, list(map(widened, results(outcome)))) if invariants else results(outcome)

    try:
        expected = pick(wide)
    except (RuntimeError, IndexError) as error:
        raise Unjudgeable(f"its properties cannot be checked: {describe_error(error)}") from error
    try:
        values = pick(observed)
    except (RuntimeError, IndexError) as error:
        return Verdict("fail", f"its outputs do not fit together: {describe_error(error)}", "values", "property")
    trial = ValueComparison(call, values, pick, _storage_format(call, [*given, *results(observed)]), promise)
    verdict = trial.against(expected)
    if verdict.status == "fail":
        nearest = expected
        for other in map(pick, _other_legal_outcomes(call, promise)):
            nearest = [_nearer(*three) for three in zip(values, nearest, other, strict=True)]
        verdict = verdict if nearest is expected else trial.against(nearest)
    if verdict.status == "fail" and call.traits.compares:
        # A kernel for a narrow dtype may as well compare with the scalar as it was given.
        unrounded = pick(reference.wide(replace(call, traits=replace(call.traits, compares=False))))
        verdict = min(verdict, trial.against(unrounded), key=lambda each: each.status == "fail")
    return verdict if invariants else cross_check(trial, verdict, list(expected))


def _other_legal_outcomes(call: Call, promise: Promise) -> Iterator[CallOutputs]:
    if promise.flushes_subnormals:
        yield reference.wide(reference.with_subnormals_flushed(call))
    yield from other_orders(call)


def _nearer(observed: Tensor, one: Tensor, other: Tensor) -> Tensor:
    """For each element, whichever of two legal answers is nearer to the observed one."""
    if one.shape != other.shape:
        return one
    if not is_inexact(observed.dtype):
        return torch.where(observed == other, other, one)
    to_one, to_other = (distance(to_array(observed), to_array(x), format_of(observed.dtype)) for x in (one, other))
    # No distance tells 0.0 from -0.0.
    same_bits = (to_other == 0) & (np.signbit(to_array(observed).real) == np.signbit(to_array(other).real))
    return torch.where(torch.from_numpy((to_other < to_one) | same_bits).reshape(one.shape), other, one)
