"""The judge decides whether a backend's outputs are right. docs/judge.md gives the rules and their reasons.

It checks the structure, then that no input changed by mistake, then the values, and last asks a second reference.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from farm import Call, Promise, Unjudgeable
from farm.authoring import CallOutputs, Rejected, describe_error, leaves
from farm.authoring.reference_cache import cached, with_cache
from farm.authoring.suite import tensor_keys
from farm.model import Detail, Verdict

from ..evidence import SAME_ANSWER
from ..invoke import aligned
from ..tensors import bits_differ
from ..torch_internals import replaced_cpu_kernels
from . import derivative, finer_results, reference, squares, structure
from .budget import Pick
from .builtin import judge_builtin
from .cross_check import cross_check
from .excuses import excuse_for, refusal_of, same_as_reference
from .formats import Format, format_of, is_inexact, to_array, widen
from .measure import distance
from .other_values import with_other_values
from .random_ops import judge_random
from .reference import NativeReference
from .values import ValueComparison
from .write_order import other_orders

# An error that plainly refuses a layout means `unsupported`. A `view` that fails inside an op has other words.
_REFUSES_LAYOUT = re.compile(
    r"(must|should|to) be (a )?contiguous|(requires|expected) (a )?contiguous"
    r"|is_contiguous\(|unsupported memory format|unresolved conjugate",
    re.IGNORECASE,
)


def judge(
    call: Call, observed: CallOutputs, native: NativeReference, promise: Promise, draw_again: Callable[[], CallOutputs]
) -> Verdict:
    """The verdict on a call that returned. Raises Unjudgeable if no reference can be trusted, or a Fault."""
    if call.builtin is not None:
        return judge_builtin(call, observed, promise)
    if call.invalid:
        return Verdict("fail", "it accepted a call that the CPU rejects", "not-raised", "structure")
    if observed.inferred:
        return _judge_inference(call, observed, native)
    if call.custom:
        _require_stock_reference(native)
    verdicts = []
    for run in (observed, *observed.repeats):
        verdict = _require_own_fault(call, run, _judge_one(call, run, native, promise, draw_again))
        if verdict.status == "fail" and squares.leave_range(call):
            squares.require_protected(run, native, lambda x: _judge_one(call, x, native, promise, draw_again))
        # The `ops` suite reports the inaccurate kernels of torch, and a program would only do so again.
        on_cpu = native.returned if verdict.reason == "accuracy" and call.program else None
        if on_cpu and _judge_one(call, on_cpu, native, promise, draw_again).status == "fail":
            raise Unjudgeable(f"torch's CPU kernels are inaccurate here too: {verdict.message}")
        verdicts.append(_annotate_failure(verdict, call, run))
    worst = max(verdicts, key=lambda verdict: (verdict.status == "fail", verdict.error or 0))
    if observed.path:
        paths = [x.path for x in (observed, *observed.repeats)]
        worst = replace(worst, detail=(worst.detail or Detail()) | Detail(paths=paths))
    verdict = _with_suspicion(call, observed, worst, promise)
    # A failure stands, since the kernel that replaced torch's is the one under test.
    if verdict.status == "pass":
        _require_stock_reference(native)
    return verdict


def _require_stock_reference(native: NativeReference) -> None:
    if replaced := replaced_cpu_kernels(among=native.aten):
        raise Unjudgeable(f"the reference needs aten::{min(replaced)}, whose CPU kernel has been replaced")


def _with_suspicion(call: Call, observed: CallOutputs, verdict: Verdict, promise: Promise) -> Verdict:
    """Adds what the guards saw. Most of it only explains a wrong answer."""
    if observed.suspicion is None:
        return verdict
    reason, evidence = observed.suspicion
    if reason == "aliased":
        return verdict if verdict.status == "fail" else Verdict("fail", evidence, reason, "structure")
    if evidence == SAME_ANSWER:
        # That is no fault if the one answer is right for both.
        if verdict.status != "pass" or (other := _judge_for_other_values(call, observed, promise)) is None:
            return verdict
        return replace(other, reason=reason, message=f"{evidence}: {other.message}")
    # Poison in an output may also have been read from a guard band.
    if verdict.reason == "values" or (verdict.reason, reason) == ("unwritten", "out-of-bounds"):
        return replace(verdict, reason=reason, message=f"{evidence}: {verdict.message}")
    return verdict


def _judge_for_other_values(call: Call, observed: CallOutputs, promise: Promise) -> Verdict | None:
    """The failure, if the answer is wrong for the values that the guards also tried."""
    other = cached(call, "other values", lambda: with_cache(with_other_values(call)))
    if other.args is call.args or (native := reference.run_native(other)).returned is None:
        return None
    answer = replace(observed, inputs=native.returned.inputs, suspicion=None, repeats=())
    with contextlib.suppress(Unjudgeable):
        verdict = judge(other, answer, native, promise, lambda: answer)
        return verdict if verdict.reason == "values" else None
    return None


def _require_own_fault(call: Call, observed: CallOutputs | BaseException, verdict: Verdict) -> Verdict:
    """A user's function is not wrong for overflowing, or meeting a bug of torch's, exactly as its reference does."""
    if call.custom and verdict.status == "fail" and reference.does_the_same(call, observed):
        raise Unjudgeable(f"{same_as_reference(call)}: {verdict.message}")
    return verdict


def _annotate_failure(verdict: Verdict, call: Call, run: CallOutputs) -> Verdict:
    """Gives a failure the reason `gradient` if it is in one, and names the backend's path in its message."""
    if verdict.status != "fail":
        return verdict
    in_gradient = call.backward or (call.program and verdict.worst and verdict.worst.output in call.program.gradients)
    reason = "gradient" if in_gradient and verdict.reason == "values" else verdict.reason
    return replace(verdict, reason=reason, message=": ".join(filter(None, [run.path, verdict.message])))


def _should_have_raised(call: Call, native: NativeReference) -> Verdict | None:
    if native.error is None or not call.declared_on("cpu") or is_missing_kernel(native.error):
        return None
    return Verdict("fail", f"the CPU refuses this call: {describe_error(native.error)}", "not-raised", "structure")


def _judge_inference(call: Call, observed: CallOutputs, native: NativeReference) -> Verdict:
    if not_raised := _should_have_raised(call, native):
        return not_raised
    if native.returned is None:
        raise Unjudgeable(f"the CPU cannot run it, to compare with: {describe_error(native.error or Exception())}")
    observed = structure.without_scratch(call, aligned(observed, native.returned), native.returned)
    return structure.mismatch(call, observed, native.returned, native.returned) or Verdict("pass", rule="structure")


def _judge_one(
    call: Call, observed: CallOutputs, native: NativeReference, promise: Promise, draw_again: Callable[[], CallOutputs]
) -> Verdict:
    if promise.finite_only and not all(widen(x).isfinite().all() for x in call.tensors()):
        return Verdict("unsupported", "it promises to handle finite inputs only")
    try:
        wide, random = reference.run_reference(call)
    except Unjudgeable:
        if not_raised := _should_have_raised(call, native):
            return not_raised
        raise
    observed = structure.without_scratch(call, aligned(observed, wide), native.returned)
    if fault := structure.mismatch(call, observed, wide, native.returned):
        return fault
    if call.traits.kind == "uninitialised":
        return Verdict("pass", rule="structure")

    given = list(call.tensors())
    written = written_inputs(call, native, wide)
    for position, (before, after) in enumerate(zip(given, observed.inputs, strict=True)):
        may_change = position in (*written, *observed.reused) or (random and _is_returned(after, observed))
        if not may_change and bits_differ(before, after):
            return Verdict("fail", f"it changed its tensor argument {position}", "input-changed", "structure")
        if position in written and after.shape != wide.inputs[position].shape:
            return Verdict("fail", f"it left tensor argument {position} in another shape", "shape", "structure")

    def results(run: CallOutputs) -> list[Tensor]:
        return [x for x in run.outputs if x is not None] + [run.inputs[n] for n in written]

    if not random and (by_differences := derivative.overrule(call, observed, wide)):
        return by_differences
    with np.errstate(all="ignore"):
        if not random:
            verdict = _judge_values(call, observed, wide, native, results, promise)
            if call.program and verdict.status == "pass":
                finer = finer_results.verdicts(call, observed, wide, written, promise)
                verdict = next((x for x in finer if x.status == "fail"), verdict)
            return _naming_written(verdict, call, len(results(observed)) - len(written), written)
        if call.traits.support:
            return judge_random(call, results(observed)[0], draw_again)
    raise Unjudgeable("it draws random numbers on the way to its answer, so no reference can follow it")


def _naming_written(verdict: Verdict, call: Call, outputs: int, written: Sequence[int]) -> Verdict:
    """The inputs that should change are compared after the outputs. A user knows them as arguments."""
    if not (call.custom and verdict.worst and verdict.worst.output >= outputs) or call.traits.invariants:
        return verdict
    key = tensor_keys(call.args, call.kwargs)[written[verdict.worst.output - outputs]]
    return replace(
        verdict, message=verdict.message.replace(f"output {verdict.worst.output}", f"the updated argument {key}")
    )


def judge_error(call: Call, error: BaseException, native: NativeReference) -> Verdict:
    """The verdict on a call that raised."""
    if is_missing_kernel(error):
        return Verdict("unsupported", describe_error(error))
    if isinstance(error, Rejected):
        return Verdict("pass", rule="structure")
    tensors = [*call.tensors(), *leaves([call.out, call.backward and call.backward.cotangents])]
    strided = any(x.is_conj() or not x.is_contiguous() for x in tensors if x is not None)
    if _REFUSES_LAYOUT.search(str(error)) and strided:
        return Verdict("unsupported", describe_error(error))
    if call.custom and (refusal := refusal_of(error, strided)):
        return Verdict("unsupported", refusal)
    if native.error is not None:
        # If the CPU also raises in float64, the fault is in the arguments and not in the backend.
        reference.run_reference(call)
    return _require_own_fault(call, error, Verdict("fail", describe_error(error), "raised", "structure"))


def is_missing_kernel(error: BaseException) -> bool:
    """Whether the error is torch's way of saying that a device has no kernel for an operator or a dtype."""
    return isinstance(error, NotImplementedError) or "not implemented for '" in str(error)


def _is_returned(argument: Tensor, observed: CallOutputs) -> bool:
    """A random in-place op may by chance leave the reference's input unchanged, so this is checked too."""
    return any(output is not None and not bits_differ(output, argument) for output in observed.outputs)


def written_inputs(call: Call, native: NativeReference, wide: CallOutputs) -> list[int]:
    """The positions of the tensor arguments that the call is meant to change."""
    before = call.tensors() if native.returned else map(widen, call.tensors())
    after = (native.returned or wide).inputs
    # A write may happen to leave torch's own bits as they were, and another rounding of it would not.
    known = call.program.written if call.program else ()
    return [n for n, pair in enumerate(zip(before, after, strict=True)) if n in known or bits_differ(*pair)]


def _storage_format(call: Call, outputs: Sequence[Tensor]) -> Format:
    formats = [format_of(x.dtype) for x in (*call.tensors(), *outputs) if is_inexact(x.dtype)]
    # Integers become floats of the default dtype, even on the way to a wider answer.
    formats += [] if is_inexact(getattr(torch, call.dtype)) else [format_of(torch.float32)]
    formats += [format_of(getattr(torch, call.program.precision))] if call.program else []
    return max(formats, key=lambda format: format.eps, default=format_of(torch.float32))


def _judge_values(
    call: Call, observed: CallOutputs, wide: CallOutputs, native: NativeReference, results: Pick, promise: Promise
) -> Verdict:
    invariants = call.traits.invariants

    def pick(run: CallOutputs) -> Sequence[Tensor]:
        return invariants(call, list(map(widen, results(run)))) if invariants else results(run)

    try:
        expected = pick(wide)
    except (RuntimeError, IndexError) as error:
        raise Unjudgeable(f"its properties cannot be checked: {describe_error(error)}") from error
    try:
        values = pick(observed)
    except (RuntimeError, IndexError) as error:
        return Verdict("fail", f"its outputs do not fit together: {describe_error(error)}", "values", "property")
    comparison = ValueComparison(call, values, pick, _storage_format(call, results(observed)), promise)
    verdict = comparison.against(expected)
    if verdict.status == "fail":
        nearest = expected
        for other in map(pick, _other_valid_references(call, promise)):
            nearest = [_choose_nearer(*three) for three in zip(values, nearest, other, strict=True)]
        verdict = verdict if nearest is expected else comparison.against(nearest)
    if verdict.status == "fail" and call.traits.compares:
        # A kernel for a narrow dtype may also compare with the unrounded scalar.
        unrounded = pick(reference.run_in_float64(replace(call, traits=replace(call.traits, compares=False))))
        verdict = min(verdict, comparison.against(unrounded), key=lambda each: each.status == "fail")
    if verdict.status == "fail" and call.custom and not invariants:
        own = pick(aligned(native.returned, wide)) if native.returned else []
        if excuse := excuse_for(comparison, expected, own):
            raise Unjudgeable(f"{excuse}: {verdict.message}")
    return verdict if invariants else cross_check(comparison, verdict, list(expected))


def _other_valid_references(call: Call, promise: Promise) -> Iterator[CallOutputs]:
    if promise.flushes_subnormals:
        yield reference.run_in_float64(reference.with_subnormals_flushed(call))
    # There may be a thousand orders, so they are kept only if they would be computed again.
    yield from cached(call, "orders", lambda: list(other_orders(call))) if call.cache else other_orders(call)


def _choose_nearer(observed: Tensor, one: Tensor, other: Tensor) -> Tensor:
    """For each element, whichever of two valid answers is nearer to the observed one."""
    if one.shape != other.shape:
        return one
    if not is_inexact(observed.dtype):
        return torch.where(observed == other, other, one)
    to_one, to_other = (distance(to_array(observed), to_array(x), format_of(observed.dtype)) for x in (one, other))
    # No distance tells 0.0 from -0.0.
    same_bits = (to_other == 0) & (np.signbit(to_array(observed).real) == np.signbit(to_array(other).real))
    return torch.where(torch.from_numpy((to_other < to_one) | same_bits).reshape(one.shape), other, one)
