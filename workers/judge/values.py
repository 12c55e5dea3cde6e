"""Chooses the rule for a call's values, applies it, and says why a miss is a failure."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

import numpy as np
import torch
from torch import Tensor

from farm import Call, Promise, Unjudgeable
from farm.authoring.suite import POISON, leaves
from farm.model import Detail, Reason, Rule, Verdict, WorstElement

from ..outcome import CallOutputs
from ..tensors import dense
from .accuracy import is_small, keeps_half_its_bits
from .budget import Budget
from .error_location import describe_location
from .formats import Array, Format, format_of, is_inexact, representable, to_array
from .limits import MOVEMENTS, OUTPUT_ULPS, ULP_LIMITS
from .measure import Miss, Score

# Rounding to float32 and then to a narrower type can lose this many ULP more than rounding once.
_DOUBLE_ROUNDING = 2.0**-12

_POISONED = np.frombuffer(bytes([POISON] * 8))[0]

_SEEDS, _MORE_SEEDS = range(8), range(8, 32)
_NEAR_MISS = 8
_FEW = 256
_ELEMENTS_KEPT = 5


@dataclass(frozen=True)
class ValueComparison:
    """The values of one outcome, ready to be held against a reference."""

    call: Call
    observed: Sequence[Tensor]
    #: Takes the tensors that correspond to `observed` from another outcome of the same call.
    pick: Callable[[CallOutputs], Sequence[Tensor]]
    #: The narrowest format among the call's inputs and outputs.
    storage: Format
    promise: Promise
    #: One for each reference that has needed one.
    _budgets: list[Budget] = field(default_factory=list, init=False)

    def against(self, expected: Sequence[Tensor]) -> Verdict:
        verdict = self._measured(expected)
        if verdict.reason not in (None, "unwritten") and any((to_array(x) == _POISONED).any() for x in expected):
            raise Unjudgeable("the reference itself leaves some of its output unwritten")
        return verdict

    def _measured(self, expected: Sequence[Tensor]) -> Verdict:
        traits = self.call.traits
        exact = traits.kind == "moves" or (traits.kind == "exact" and self._takes_scalars_exactly())
        misses = [
            Miss(position, output, answer.to(dtype=output.dtype) if exact else answer, self._format(output))
            for position, (output, answer) in enumerate(zip(self.observed, expected, strict=True))
            if output.numel()
        ]
        if not misses:
            return Verdict("pass", rule="structure")
        single_step = traits.kind in ULP_LIMITS and self._is_single_step()
        promised = traits.kind != "moves" and bool(self.promise.ulp or self.promise.absolute)
        for miss in misses:
            flushes = self.promise.flushes_subnormals and traits.kind != "moves"
            if (traits.kind == "moves" or single_step) and not (flushes or promised):
                miss.require_signed_zeros()
            if flushes and miss.format:
                miss.distance[(miss.observed == 0) & (np.abs(miss.expected) < miss.format.tiny)] = 0
            if self.promise.finite_only:
                miss.distance[~np.isfinite(miss.expected)] = 0
        integers = all(miss.format is None for miss in misses)
        if promised:
            return self._within("promise", misses, self._promised)
        if exact or (integers and traits.kind not in ("formula", "exact")):
            return self._within("exact", misses, lambda miss: miss.ulp / 2)
        if single_step:
            return self._within("ulp", misses, lambda miss: miss.ulp * self._ulp_limit(miss))
        return self._within_budget("property" if traits.invariants else "exact" if integers else "budget", misses)

    def _within(self, rule: Rule, misses: list[Miss], allowed: Callable[[Miss], Array]) -> Verdict:
        return self._conclude(rule, [miss.score(allowed(miss)) for miss in _inexact(misses)])

    def _format(self, output: Tensor) -> Format | None:
        if not is_inexact(output.dtype):
            return None
        return self.storage if self.call.traits.invariants else format_of(output.dtype)

    def _takes_scalars_exactly(self) -> bool:
        """A remainder by 0.1 depends on the precision in which 0.1 is held, and that is the backend's choice."""
        scalars = [x for x in self.call.args if isinstance(x, float)] if self.call.traits.pointwise else []
        if self.call.traits.compares or not scalars:
            return True
        return bool(representable(torch.tensor(scalars, dtype=torch.float64), self.storage).all())

    def _is_single_step(self) -> bool:
        """Whether nothing is rounded before the function itself, as `alpha` or a scalar like 0.1 would be."""
        dtype = self.observed[0].dtype
        if not dtype.is_floating_point or any(value is not None for value in self.call.kwargs.values()):
            return False
        for operand in leaves(self.call.args):
            if isinstance(operand, Tensor) and operand.dtype == dtype:
                continue
            if isinstance(operand, complex) or (isinstance(operand, Tensor) and operand.is_complex()):
                return False
            if not representable(torch.as_tensor(operand, dtype=torch.float64), format_of(dtype)).all():
                return False
        return True

    def _ulp_limit(self, miss: Miss) -> float:
        width = miss.output.element_size()
        limit = ULP_LIMITS[self.call.traits.kind][width < 4]
        # A float64 reference for a float64 answer may itself miss by the limit, on the other side.
        return (2 * limit if width == 8 and limit > 0.5 else limit) + _DOUBLE_ROUNDING

    def _promised(self, miss: Miss) -> Array:
        if miss.format is None:
            return miss.ulp / 2
        return np.asarray(np.maximum(miss.ulp * (self.promise.ulp or 0.5), self.promise.absolute or 0))

    def _within_budget(self, rule: Rule, misses: list[Miss]) -> Verdict:
        scores = [miss.score(miss.ulp * (OUTPUT_ULPS if miss.format else 0.5)) for miss in _inexact(misses)]
        if _passes(scores):
            return self._conclude(rule, scores)
        budget = Budget(self.call, misses, self.pick, self.storage, self._epsilon())
        if self._budgets:
            budget.inherit(self._budgets[-1])
        self._budgets.append(budget)
        budget.excuse_undefined()
        for scores in self._growing(budget, misses):
            if _passes(scores):
                for miss, allowed in zip(misses, budget.allowances(), strict=True):
                    _require_meaningful(miss, allowed)
                return self._conclude(rule, scores)
        failing = [score for score in scores if score.error > 1]
        if all(budget.has_no_answer(score) for score in failing):
            raise Unjudgeable(
                "a legitimate order of evaluation overflows, underflows or divides zero by zero on the way"
            )
        return self._conclude(rule, scores, lambda: self._narrow_intermediates_explain(misses))

    def _epsilon(self) -> float:
        """The rounding inside one op: the accumulator's, scaled up for a looser class of function."""
        default = "float64" if self.storage.dtype == torch.float64 else "float32"
        limit = ULP_LIMITS.get("special" if self.call.traits.kind == "series" else self.call.traits.kind, (0, 0))[0]
        # With an `alpha` or an inexact scalar, arithmetic is two steps, and may store between them.
        stored = self.storage.eps / 2 if self.call.traits.kind == "arithmetic" else 0
        return max(
            stored, format_of(getattr(torch, self.promise.accumulator or default)).eps * max(1, limit / MOVEMENTS)
        )

    def _growing(self, budget: Budget, misses: list[Miss]) -> Iterator[list[Score]]:
        """Scores under ever larger parts of the budget, so that a right answer does not pay for all of it."""
        if len(self._budgets) > 1:
            yield _scores(misses, budget)
        # A single run moves some of many elements too little.
        one_may_do = self.call.traits.normwise or sum(miss.distance.size for miss in misses) <= _FEW
        for runs, _ in enumerate(chain([None], budget.runs(_SEEDS))):
            if runs != 1 or one_may_do:
                scores = _scores(misses, budget)
                if all(score.error <= 0.5 for score in scores):
                    yield scores
        yield _scores(misses, budget)
        deque(budget.runs(_SEEDS, formulas=True), maxlen=0)
        scores = _scores(misses, budget)
        if all(score.error <= 0.5 for score in scores):
            yield scores
        budget.round_for_real()
        yield (scores := _scores(misses, budget))
        # Eight runs can all move an element little by chance, so a near miss has to outlast more.
        if all(self._is_near_miss(score) for score in scores):
            for _ in zip_longest(budget.runs(_MORE_SEEDS), budget.runs(_MORE_SEEDS, formulas=True)):
                yield _scores(misses, budget)

    def _is_near_miss(self, score: Score) -> bool:
        if score.failing.sum() > 8 + score.shares.size // 50:
            return False
        # A tie in a gradient, or a step to the next whole number, is all or nothing in each run.
        jumps = self.call.backward or (score.miss.distance[score.failing] == 1).all()
        return bool(jumps or score.error < _NEAR_MISS)

    def _narrow_intermediates_explain(self, misses: list[Miss]) -> bool:
        narrower = format_of(torch.float32 if self.storage.dtype == torch.float64 else torch.float16)
        budget = Budget(self.call, misses, self.pick, self.storage, max(self.storage.eps, narrower.eps) / 2)
        runs = chain(budget.runs(_SEEDS), budget.runs(_SEEDS, formulas=True))
        return any(_passes(_scores(misses, budget)) for _ in runs)

    def _conclude(self, rule: Rule, scores: list[Score], explained: Callable[[], bool] = bool) -> Verdict:
        top = max(scores, key=lambda score: score.error, default=None)
        if top is None or top.error == 0:
            return Verdict("pass", rule=rule, error=0.0, ulp=0.0)
        worst = self._element(top, top.worst)
        if top.error <= 1:
            return Verdict("pass", rule=rule, error=top.error, ulp=top.ulp, worst=worst)
        failing = [score for score in scores if score.error > 1]
        reason: Reason = "values"
        if any(score.miss.is_poison(score.worst) for score in failing):
            reason = "unwritten"
        elif rule != "exact" and (
            all(map(keeps_half_its_bits, failing)) or (all(map(is_small, failing)) and explained())
        ):
            reason = "accuracy"
        what = "invariant" if self.call.traits.invariants else "output"
        message = (
            f"{top.failing.sum()} of {top.shares.size} elements of {what} {worst.output} are wrong; "
            f"at {list(worst.index)} expected {worst.expected}, got {worst.observed}"
        )
        ranked = np.argsort(-top.shares, kind="stable")[: min(_ELEMENTS_KEPT, int(top.failing.sum()))]
        detail: Detail = {
            "where": describe_location(top.failing, top.miss.output.shape),
            "elements": [vars(self._element(top, int(element))) for element in ranked],
            "allowed": float(np.nan_to_num(top.allowed[top.worst])),
        }
        return Verdict("fail", message, reason, rule, top.error, top.ulp, worst, detail)

    def _element(self, score: Score, element: int) -> WorstElement:
        miss, shape = score.miss, score.miss.output.shape
        index = tuple(map(int, np.unravel_index(element, shape)))
        inputs: tuple[str, ...] = ()
        if self.call.traits.pointwise:
            operands = (x for x in self.call.tensors() if broadcasts(x.shape, shape))
            inputs = tuple(repr(dense(x.expand(shape)[index]).item()) for x in operands)
        expected, observed = (repr(values[element].item()) for values in (miss.expected, miss.observed))
        return WorstElement(miss.position, index, expected, observed, inputs)


def _inexact(misses: list[Miss]) -> list[Miss]:
    """Most outputs match to the bit, and for those no allowance need be worked out."""
    return [miss for miss in misses if np.count_nonzero(miss.distance)]


def _scores(misses: list[Miss], budget: Budget) -> list[Score]:
    return [miss.score(allowed) for miss, allowed in zip(misses, budget.allowances(), strict=True)]


def _passes(scores: list[Score]) -> bool:
    return all(score.error <= 1 for score in scores)


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def _require_meaningful(miss: Miss, allowed: Array) -> None:
    """Refuses to pass an output that got most of its elements wrong by as much as the whole answer."""
    if miss.format is None or not (largest := miss.size.max()):
        return
    if np.mean(allowed > largest) > 0.5 and miss.distance.max() > largest / 4:
        raise Unjudgeable("it is ill-conditioned: rounding alone can move the answer by its whole size")
