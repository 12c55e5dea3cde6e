"""What a language allows a math built-in, and how much of that each element of an output uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from farm import Promise
from farm.authoring.builtin import CORRECTLY_ROUNDED, Builtin

from .builtin_answers import ExactAnswers, Reference
from .formats import Array, bit_patterns

#: The error given to a tie that was rounded the wrong way. It stays over 1 when stored as a float32.
_BARELY_WRONG = 1 + 2.0**-20


@dataclass(frozen=True)
class Rules:
    builtin: Builtin
    #: The allowed distance from the exact answer, in ULP.
    limit: float
    promise: Promise
    may_truncate: bool = False

    @property
    def promised(self) -> bool:
        return bool(self.promise.ulp or self.promise.absolute)

    @property
    def correctly_rounded(self) -> bool:
        return self.limit == CORRECTLY_ROUNDED and not self.promised

    def measure(self, operands: Sequence[Array], observed: Array, reference: Reference) -> tuple[Array, Array]:
        """Each element's distance from its nearest valid answer: in ULP, and as a share of the limit."""
        ulps, shares = self._against(reference(self.builtin, operands), observed)
        if self.promise.finite_only:
            excused = ~np.logical_and.reduce([np.isfinite(x) for x in operands])
            ulps[excused] = shares[excused] = 0
        if not self.promise.flushes_subnormals:
            return ulps, shares
        tiny = np.finfo(observed.dtype).tiny
        subnormal = [(x != 0) & (np.abs(x) < tiny) & (x.dtype.kind == "f") for x in operands]
        if not (where := np.flatnonzero(np.logical_or.reduce(subnormal) & (shares > 0))).size:
            return ulps, shares
        # Each operand is kept, or becomes a zero of either sign.
        forms = [[x[where]] for x in operands]
        for form, small in zip(forms, subnormal, strict=True):
            if small[where].any():
                form += [np.where(small[where], form[0].dtype.type(zero), form[0]) for zero in (0.0, -0.0)]
        for flushed in list(product(*forms))[1:]:
            other_ulps, other_shares = self._against(reference(self.builtin, flushed), observed[where])
            better = other_shares < shares[where]
            ulps[where[better]], shares[where[better]] = other_ulps[better], other_shares[better]
        return ulps, shares

    def _against(self, answers: ExactAnswers, observed: Array) -> tuple[Array, Array]:
        dtype, ulps = observed.dtype, _distance(answers, observed)
        if self.promised:
            shares = ulps / np.fmax(self.limit, (self.promise.absolute or 0) / answers.ulp)
            shares[np.isinf(ulps)] = np.inf
        else:
            shares = ulps / self.limit
            self._require_bits(answers, observed, ulps, shares)
        if self.may_truncate:
            truncated = _same_bits(observed, answers.toward_zero(dtype)) & (shares > 1)
            # What overflowed is truncated to the largest number, however far off that is.
            shares[truncated] = ulps[truncated] = np.fmin(ulps[truncated], 1)
        if self.promise.flushes_subnormals:
            slack = 0 if self.correctly_rounded else self.limit * float(np.finfo(dtype).smallest_subnormal)
            nonzero = (answers.value != 0) | (answers.rest is not None and answers.rest != 0)
            underflows = nonzero & (np.abs(answers.value) < float(np.finfo(dtype).tiny) + slack)
            if answers.rest is not None:
                below = answers.rest * np.sign(answers.value) < 0
                underflows |= below & (np.abs(answers.value) == np.finfo(dtype).tiny)
            flushed = underflows & (observed == 0)
            ulps[flushed] = shares[flushed] = 0
        if self.promise.finite_only:
            excused = ~np.isfinite(answers.nearest(dtype))
            ulps[excused] = shares[excused] = 0
        return ulps, shares

    def _require_bits(self, answers: ExactAnswers, observed: Array, ulps: Array, shares: Array) -> None:
        """Compares bits where only one answer is right. A distance cannot tell two zeros or two tied values apart."""
        if not (self.correctly_rounded or answers.fixed.any()):
            return
        nearest = answers.nearest(observed.dtype)
        wrong = ~_same_bits(observed, nearest)
        if self.correctly_rounded:
            shares[wrong] = np.fmax(shares[wrong], _BARELY_WRONG)
        else:
            wrong &= answers.fixed
            shares[wrong] = np.inf
        wrong_zero = wrong & (observed == 0) & (nearest == 0)
        ulps[wrong_zero] = shares[wrong_zero] = np.inf


def _same_bits(one: Array, other: Array) -> Array:
    return np.asarray((bit_patterns(one) == bit_patterns(other)) | (np.isnan(one) & np.isnan(other)))


def _distance(answers: ExactAnswers, observed: Array) -> Array:
    """In ULP. Any NaN matches a NaN, and infinity counts as the step after the largest number."""
    largest = np.finfo(observed.dtype).max
    steps = np.clip(observed, -largest, largest).astype(np.float64)
    steps -= answers.value
    steps /= answers.ulp
    if answers.rest is not None:
        steps -= answers.rest
    if (infinite := np.isinf(observed)).any():
        # This is negative where the answer itself lies beyond that step.
        ulps = np.where(infinite, steps * np.sign(observed) + 1, np.abs(steps))
    else:
        ulps = np.abs(steps)
    np.fmax(ulps, 0, out=ulps)
    ulps[np.isnan(observed) != np.isnan(answers.value)] = np.inf
    return np.asarray(ulps)
