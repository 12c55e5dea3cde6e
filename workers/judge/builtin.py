"""Judges a math built-in, such as OpenCL's `exp`, by the ULP limit that its language publishes.

A case may have millions of values, and mpmath is too slow for them all. So there are two passes.

1. NumPy estimates every answer in float64, and each element's error is measured against that estimate.
2. mpmath recomputes the elements that seem to fail, worst first. Only mpmath can fail a case.

For example, float32 `exp` has a limit of 3 ULP in OpenCL. If the estimate finds one element 3.4 ULP off and mpmath
agrees, the case fails with an error of 3.4 / 3. An estimate in float64 cannot judge a float64 output, so there mpmath
judges a sample of the elements. docs/math.md gives the rules.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import mpmath
import numpy as np

from farm import Call, Promise, Unjudgeable
from farm.authoring import POISON, Builtin, CallOutputs
from farm.authoring.builtin import CORRECTLY_ROUNDED
from farm.model import ERROR_CAP, Detail, Reason, Verdict, WorstElement

from ..languages.math_limits import MathLimits, math_limits
from ..tensors import OTHER_POISON
from .builtin_answers import compute_exactly, estimate_answers, precise
from .builtin_rules import Rules
from .formats import Array, bit_patterns
from .limits import ULP_LIMITS

# The temporaries of this many elements stay in the processor's cache.
_CHUNK = 1 << 14
# How many apparent failures mpmath checks at a time, and before it gives up on finding a real one.
_BATCH, _MAX_CHECKED = 32, 4096
# In float64, mpmath judges one element in 512, within these bounds, and the 128 that the estimate finds worst.
_SAMPLE_RATE, _SAMPLE_BOUNDS, _SUSPECTS = 512, (512, 8192), 128
# The histogram groups elements by this many leading bits of the exponent.
_BUCKET_BITS = 5


@dataclass(frozen=True)
class _Errors:
    """The elements that were judged. `positions` are their places in the output, if they are not all."""

    ulps: Array
    shares: Array
    worst: int
    positions: Array | None = None


def judge_builtin(call: Call, observed: CallOutputs, promise: Promise) -> Verdict:
    """The verdict on a call with a `builtin`. Raises Unjudgeable where its two references disagree."""
    assert call.builtin is not None
    if fault := _structural_fault(call, observed):
        return fault
    assert observed.outputs[0] is not None
    operands, output = [x.numpy() for x in call.tensors()], observed.outputs[0].numpy()
    published = math_limits(observed.language) if observed.language else None
    limit = _limit(call, published, promise)
    # With no limit, shares of one ULP still say which element is worst.
    rules = Rules(call.builtin, limit or 1, promise, bool(published and published.may_truncate))
    with np.errstate(all="ignore"):
        ulps, shares = _estimate_errors(rules, operands, output)
        settle = _check_sample if output.dtype == np.float64 else _confirm_failures
        found = settle(rules, operands, output, ulps, shares)
        verdict = _conclude(call, rules, operands, output, found, limit)
    if limit is not None:
        return verdict
    message = f"no limit is published for {call.op} in {call.dtype} on {observed.language}"
    return replace(verdict, status="unjudged", message=message, reason=None, error=None)


def _structural_fault(call: Call, observed: CallOutputs) -> Verdict | None:
    operands = list(call.tensors())
    output = observed.outputs[0] if len(observed.outputs) == 1 else None
    if output is None or output.shape != operands[0].shape:
        message = f"it must return one tensor of shape {list(operands[0].shape)}"
        return Verdict("fail", message, "shape", "structure")
    if output.dtype != operands[0].dtype:
        return Verdict("fail", f"it returned {output.dtype}, not {operands[0].dtype}", "dtype", "structure")
    for position, (before, after) in enumerate(zip(operands, observed.inputs, strict=True)):
        if not np.array_equal(bit_patterns(before.numpy()), bit_patterns(after.numpy())):
            return Verdict("fail", f"it changed its tensor argument {position}", "input-changed", "structure")
    return None


def _limit(call: Call, published: MathLimits | None, promise: Promise) -> float | None:
    if promise.ulp or promise.absolute:
        return promise.ulp or CORRECTLY_ROUNDED
    if published is None:
        kind = call.traits.kind
        return CORRECTLY_ROUNDED if kind == "exact" else ULP_LIMITS[kind][call.dtype == "float16"]
    limit = published.of(call.op, call.dtype)
    if published.from_rounded and limit is not None and limit != CORRECTLY_ROUNDED:
        # The rounded answer is up to half a ULP from the exact one.
        return limit + 0.5
    return limit


def _estimate_errors(rules: Rules, operands: Sequence[Array], output: Array) -> tuple[Array, Array]:
    ulps, shares = np.empty(output.size), np.empty(output.size)
    for start in range(0, output.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        ulps[part], shares[part] = rules.measure([x[part] for x in operands], output[part], estimate_answers)
    return ulps, shares


def _largest(shares: Array, among: Array, count: int) -> Array:
    """The positions of the largest shares, largest first, and the same ones on every machine."""
    if among.size > count:
        among = among[shares[among] >= np.partition(shares[among], -count)[-count]]
    return np.asarray(among[np.argsort(-shares[among], kind="stable")[:count]])


def _confirm_failures(rules: Rules, operands: Sequence[Array], output: Array, ulps: Array, shares: Array) -> _Errors:
    """Trusts the estimate where it finds nothing wrong, and has mpmath confirm the failures."""
    apparent = np.flatnonzero(shares > 1)
    suspects = _largest(shares, apparent, _MAX_CHECKED)
    for start in range(0, suspects.size, _BATCH):
        batch = suspects[start : start + _BATCH]
        ulps[batch], shares[batch] = rules.measure([x[batch] for x in operands], output[batch], compute_exactly)
        if shares[batch].max() > 1:
            return _Errors(ulps, shares, int(batch[shares[batch].argmax()]))
    if apparent.size > suspects.size:
        raise Unjudgeable(
            f"the references disagree: float64 finds {apparent.size} elements wrong, "
            f"and mpmath finds the worst {suspects.size} of them right"
        )
    return _Errors(ulps, shares, int(shares.argmax()))


def _check_sample(rules: Rules, operands: Sequence[Array], output: Array, ulps: Array, shares: Array) -> _Errors:
    """For float64, where the estimate only picks suspects and supplies the answers at special values."""
    estimate = estimate_answers(rules.builtin, operands)
    known = estimate.fixed | np.isnan(estimate.value)
    others = np.flatnonzero(~known)
    count = min(max(others.size // _SAMPLE_RATE, _SAMPLE_BOUNDS[0]), _SAMPLE_BOUNDS[1], others.size)
    # A prime stride, so that the sample does not keep to one lane or to one column of a table of pairs.
    spread = others[np.arange(count) * 2_147_483_647 % max(others.size, 1)]
    sample = np.union1d(spread, _largest(shares, others[shares[others] > 0], _SUSPECTS))
    ulps[sample], shares[sample] = rules.measure([x[sample] for x in operands], output[sample], compute_exactly)
    known[sample] = True
    return _Errors(ulps[known], shares[known], int(shares[known].argmax()), np.flatnonzero(known))


def _conclude(
    call: Call, rules: Rules, operands: Sequence[Array], output: Array, found: _Errors, limit: float | None
) -> Verdict:
    judged = slice(None) if found.positions is None else found.positions
    position = found.worst if found.positions is None else int(found.positions[found.worst])
    failing = (found.shares > 1) & (limit is not None)
    worst = _worst(rules.builtin, operands, output, position)
    verdict = Verdict(
        "pass",
        rule="promise" if rules.promised else "ulp",
        error=min(float(found.shares[found.worst]), ERROR_CAP),
        ulp=min(float(found.ulps[found.worst]), ERROR_CAP),
        worst=worst,
        detail={"limit": limit, **_histogram(operands[0][judged], found.ulps, failing)},
    )
    if not failing.any():
        return verdict
    reason: Reason = "values"
    if set(output[position].tobytes()) in ({POISON}, {OTHER_POISON}):
        reason = "unwritten"
    elif call.traits.kind != "exact" and found.ulps[failing].max() <= np.finfo(output.dtype).eps ** -0.5:
        reason = "accuracy"
    if found.shares[found.worst] == math.inf and rules.builtin.fixed(*_at(operands, position)).all():
        how = "where the answer is fixed"
    elif found.ulps[found.worst] >= ERROR_CAP:
        how = "beyond any limit"
    else:
        allowed = "correct rounding" if rules.correctly_rounded else f"a limit of {rules.limit:g}"
        how = f"{verdict.ulp:.4g} ULP off, against {allowed}"
    message = (
        f"{failing.sum()} of {failing.size} elements are wrong; for {call.op}({', '.join(worst.inputs)}) "
        f"expected {worst.expected}, got {worst.observed}: {how}"
    )
    return replace(verdict, status="fail", message=message, reason=reason)


def _at(operands: Sequence[Array], position: int) -> list[Array]:
    return [x[position : position + 1] for x in operands]


def _worst(builtin: Builtin, operands: Sequence[Array], output: Array, position: int) -> WorstElement:
    inputs = [x[position].item() for x in operands]
    estimate = estimate_answers(builtin, _at(operands, position))
    expected = repr(estimate.value.item())
    if not (estimate.fixed | np.isnan(estimate.value)).item() and (exact := precise(builtin, *inputs)):
        # A float64 answer needs more digits than a float64 has. Far outside every range, digits mislead.
        digits = output.dtype == np.float64 and abs(mpmath.mag(exact)) < 1100
        expected = mpmath.nstr(exact, 21) if digits else repr(float(exact))
    return WorstElement(0, (position,), expected, repr(output[position].item()), tuple(map(repr, inputs)))


def _histogram(first: Array, ulps: Array, failing: Array) -> Detail:
    """The errors, grouped by the leading exponent bits of the first operand."""
    info, size = np.finfo(first.dtype), 1 << _BUCKET_BITS
    counts, most = np.zeros(size, np.int64), np.zeros(size)
    buckets = (bit_patterns(first) >> (info.bits - 1 - _BUCKET_BITS)).astype(np.uint8) & (size - 1)
    for start in range(0, buckets.size, _CHUNK):
        part, errors = buckets[start : start + _CHUNK], ulps[start : start + _CHUNK]
        # Consecutive numbers share a bucket, and scattering costs ten times as much.
        if (only := part.min()) == part.max():
            counts[only] += part.size
            most[only] = max(most[only], errors.max())
        else:
            counts += np.bincount(places := part.astype(np.intp), minlength=size)
            np.maximum.at(most, places, errors)
    wrong = np.bincount(buckets[failing], minlength=size)
    binades = 1 << (info.nexp - _BUCKET_BITS)
    rows = [
        [n * binades + info.minexp - 1, int(counts[n]), int(wrong[n]), float(f"{min(most[n], ERROR_CAP):.3g}")]
        for n in np.flatnonzero(counts).tolist()
    ]
    return {"binades": binades, "histogram": rows}
