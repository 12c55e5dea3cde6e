"""Chooses the rule for a call's values (exact, ULP, promise or noise budget), applies it, and writes the verdict."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

import numpy as np
import torch
from torch import Tensor

from farm import Call, Promise, Unjudgeable
from farm.authoring import POISON, leaves
from farm.model import Detail, Reason, Rule, Verdict, WorstElement

from ..tensors import dense
from .budget import Budget, Pick
from .error_location import describe_location
from .formats import Array, Format, format_of, is_inexact, is_representable, to_array
from .limits import MOVEMENT_FACTOR, OUTPUT_ULPS, ULP_LIMITS
from .measure import OutputDiff, Score

# Rounding to float32 and then to a narrower type can lose this many ULP more than rounding once.
_DOUBLE_ROUNDING = 2.0**-12

_POISONED = np.frombuffer(bytes([POISON] * 8))[0]

_SEEDS, _MORE_SEEDS = range(8), range(8, 32)
# An error within this many budgets, in few elements, may come from unlucky noise, and so gets _MORE_SEEDS.
_NEAR_MISS = 8
# Few elements are this many, plus one in this many.
_FEW, _ONE_IN = 8, 50
# Judging stops early once the error is within this share of the budget so far, which leaves the figure a margin.
_CLEAR_PASS = 0.5
# With more elements than this, one run always moves some of them too little, so scoring it would be wasted.
_FEW_ELEMENTS = 256
# How many of the worst elements a failure's detail lists.
_ELEMENTS_KEPT = 5


@dataclass(frozen=True)
class ValueComparison:
    """The values that a backend returned, ready to be compared with one reference after another."""

    call: Call
    observed: Sequence[Tensor]
    pick: Pick
    #: The narrowest format among the call's inputs and outputs.
    storage: Format
    promise: Promise
    #: The budgets computed so far. A comparison with a further reference starts from the last one.
    _budgets: list[Budget] = field(default_factory=list, init=False)

    def against(self, expected: Sequence[Tensor]) -> Verdict:
        verdict = self._apply_rule(expected)
        if verdict.reason not in (None, "unwritten") and any((to_array(x) == _POISONED).any() for x in expected):
            raise Unjudgeable("the reference itself leaves some of its output unwritten")
        return verdict

    def _apply_rule(self, expected: Sequence[Tensor]) -> Verdict:
        traits = self.call.traits
        exact = traits.kind == "moves" or (traits.kind == "exact" and self._takes_scalars_exactly())
        diffs = [
            OutputDiff(position, output, answer.to(dtype=output.dtype) if exact else answer, self._format_for(output))
            for position, (output, answer) in enumerate(zip(self.observed, expected, strict=True))
            if output.numel()
        ]
        if not diffs:
            return Verdict("pass", rule="structure")
        single_step = traits.kind in ULP_LIMITS and self._is_single_step()
        promised = traits.kind != "moves" and bool(self.promise.ulp or self.promise.absolute)
        for diff in diffs:
            flushes = self.promise.flushes_subnormals and traits.kind != "moves"
            if (traits.kind == "moves" or single_step) and not (flushes or promised):
                diff.require_signed_zeros()
            if flushes and diff.format:
                diff.distance[(diff.observed == 0) & (np.abs(diff.expected) < diff.format.tiny)] = 0
            if self.promise.finite_only:
                diff.distance[~np.isfinite(diff.expected)] = 0
        integers = all(diff.format is None for diff in diffs)
        if promised:
            return self._judge_within("promise", diffs, self._promised_error)
        if exact or (integers and traits.kind not in ("formula", "exact")):
            return self._judge_within("exact", diffs, lambda diff: diff.ulp / 2)
        if single_step:
            return self._judge_within("ulp", diffs, lambda diff: diff.ulp * self._ulp_limit(diff))
        return self._judge_by_budget("property" if traits.invariants else "exact" if integers else "budget", diffs)

    def _judge_within(self, rule: Rule, diffs: list[OutputDiff], allowed: Callable[[OutputDiff], Array]) -> Verdict:
        return self._conclude(rule, [diff.score(allowed(diff)) for diff in _nonzero(diffs)])

    def _format_for(self, output: Tensor) -> Format | None:
        if not is_inexact(output.dtype):
            return None
        # An output of a program may be an exact cast of a narrower value.
        return self.storage if self.call.traits.invariants or self.call.program else format_of(output.dtype)

    def _takes_scalars_exactly(self) -> bool:
        """A remainder by 0.1 depends on the precision in which 0.1 is held, and that is the backend's choice."""
        scalars = [x for x in self.call.args if isinstance(x, float)] if self.call.traits.pointwise else []
        if self.call.traits.compares or not scalars:
            return True
        return bool(is_representable(torch.tensor(scalars, dtype=torch.float64), self.storage).all())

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
            if not is_representable(torch.as_tensor(operand, dtype=torch.float64), format_of(dtype)).all():
                return False
        return True

    def _ulp_limit(self, diff: OutputDiff) -> float:
        width = diff.output.element_size()
        limit = ULP_LIMITS[self.call.traits.kind][width < 4]
        # For a float64 answer, the reference may itself be off by the limit, in the other direction.
        return (2 * limit if width == 8 and limit > 0.5 else limit) + _DOUBLE_ROUNDING

    def _promised_error(self, diff: OutputDiff) -> Array:
        if diff.format is None:
            return diff.ulp / 2
        return np.asarray(np.maximum(diff.ulp * (self.promise.ulp or 0.5), self.promise.absolute or 0))

    def _judge_by_budget(self, rule: Rule, diffs: list[OutputDiff]) -> Verdict:
        scores = [diff.score(diff.ulp * (OUTPUT_ULPS if diff.format else 0.5)) for diff in _nonzero(diffs)]
        if _passes(scores):
            return self._conclude(rule, scores)
        budget = Budget(self.call, diffs, self.pick, self.storage, self._epsilon())
        if self._budgets:
            budget.inherit(self._budgets[-1])
        self._budgets.append(budget)
        budget.excuse_undefined()
        for scores in self._grow_budget(budget, diffs):
            if _passes(scores):
                for diff, allowed in zip(diffs, budget.allowances(), strict=True):
                    _require_meaningful(diff, allowed)
                return self._conclude(rule, scores)
        failing = [score for score in scores if score.error > 1]
        if all(budget.has_no_answer(score) for score in failing):
            why = "a legitimate order of evaluation overflows, underflows or divides zero by zero on the way"
            raise Unjudgeable(why)
        return self._conclude(rule, scores, lambda: self._narrow_intermediates_explain(diffs))

    def _epsilon(self) -> float:
        """The relative rounding error inside one op: the accumulator's epsilon, more for a looser class."""
        default = "float64" if self.storage.dtype == torch.float64 else "float32"
        limit = ULP_LIMITS.get("special" if self.call.traits.kind == "series" else self.call.traits.kind, (0, 0))[0]
        # With an `alpha` or an inexact scalar, arithmetic is two steps, and may store between them.
        stored = self.storage.eps / 2 if self.call.traits.kind == "arithmetic" else 0
        accumulator = format_of(getattr(torch, self.promise.accumulator or default))
        return max(stored, accumulator.eps * max(1, limit / MOVEMENT_FACTOR))

    def _grow_budget(self, budget: Budget, diffs: list[OutputDiff]) -> Iterator[list[Score]]:
        """Yields scores after each stage of the budget, so that a right answer needs only the first, cheap stages."""
        if len(self._budgets) > 1:
            yield _scores(diffs, budget)
        score_first_run = self.call.traits.normwise or sum(diff.distance.size for diff in diffs) <= _FEW_ELEMENTS
        for runs, _ in enumerate(chain([None], budget.runs(_SEEDS))):
            if (runs != 1 or score_first_run) and _passes(scores := _scores(diffs, budget), _CLEAR_PASS):
                yield scores
        yield _scores(diffs, budget)
        deque(budget.runs(_SEEDS, formulas=True), maxlen=0)
        if _passes(scores := _scores(diffs, budget), _CLEAR_PASS):
            yield scores
        budget.add_rounded_runs()
        yield (scores := _scores(diffs, budget))
        # Eight runs may all move an element too little by chance, so a near miss gets more runs.
        if all(self._is_near_miss(score) for score in scores):
            for _ in zip_longest(budget.runs(_MORE_SEEDS), budget.runs(_MORE_SEEDS, formulas=True)):
                yield _scores(diffs, budget)

    def _is_near_miss(self, score: Score) -> bool:
        if score.failing.sum() > _FEW + score.shares.size // _ONE_IN:
            return False
        # A tie in a gradient, or a step to the next integer, either jumps in a run or does not move at all.
        jumps = self.call.backward or (score.diff.distance[score.failing] == 1).all()
        return bool(jumps or score.error < _NEAR_MISS)

    def _narrow_intermediates_explain(self, diffs: list[OutputDiff]) -> bool:
        narrower = format_of(torch.float32 if self.storage.dtype == torch.float64 else torch.float16)
        budget = Budget(self.call, diffs, self.pick, self.storage, max(self.storage.eps, narrower.eps) / 2)
        runs = chain(budget.runs(_SEEDS), budget.runs(_SEEDS, formulas=True))
        return any(_passes(_scores(diffs, budget)) for _ in runs)

    def _conclude(self, rule: Rule, scores: list[Score], explained: Callable[[], bool] = bool) -> Verdict:
        top = max(scores, key=lambda score: score.error, default=None)
        if top is None or top.error == 0:
            return Verdict("pass", rule=rule, error=0.0, ulp=0.0)
        worst = self._element(top, top.worst)
        if top.error <= 1:
            return Verdict("pass", rule=rule, error=top.error, ulp=top.ulp, worst=worst)
        failing = [score for score in scores if score.error > 1]
        reason: Reason = "values"
        if any(score.diff.is_poison(score.worst) for score in failing):
            reason = "unwritten"
        elif rule != "exact" and _is_only_inaccurate(failing, explained):
            reason = "accuracy"
        what = "invariant" if self.call.traits.invariants else "output"
        message = (
            f"{top.failing.sum()} of {top.shares.size} elements of {what} {worst.output} are wrong; "
            f"at {list(worst.index)} expected {worst.expected}, got {worst.observed}"
        )
        ranked = np.argsort(-top.shares, kind="stable")[: min(_ELEMENTS_KEPT, int(top.failing.sum()))]
        detail: Detail = {
            "where": describe_location(top.failing, top.diff.output.shape),
            "elements": [vars(self._element(top, int(element))) for element in ranked],
            "allowed": float(np.nan_to_num(top.allowed[top.worst])),
        }
        return Verdict("fail", message, reason, rule, top.error, top.ulp, worst, detail)

    def _element(self, score: Score, element: int) -> WorstElement:
        diff, shape = score.diff, score.diff.output.shape
        index = tuple(map(int, np.unravel_index(element, shape)))
        inputs: tuple[str, ...] = ()
        if self.call.traits.pointwise:
            operands = (x for x in self.call.tensors() if broadcasts_to(x.shape, shape))
            inputs = tuple(repr(dense(x.expand(shape)[index]).item()) for x in operands)
        expected, observed = (repr(values[element].item()) for values in (diff.expected, diff.observed))
        return WorstElement(diff.position, index, expected, observed, inputs)


def _is_only_inaccurate(failing: list[Score], explained: Callable[[], bool]) -> bool:
    """A team may choose to accept `accuracy` failures, so only a small error gets that reason."""
    return all(map(Score.keeps_half_its_bits, failing)) or (all(map(Score.is_small, failing)) and explained())


def _nonzero(diffs: list[OutputDiff]) -> list[OutputDiff]:
    """Most outputs match bit for bit, and those need no allowance to be computed."""
    return [diff for diff in diffs if np.count_nonzero(diff.distance)]


def _scores(diffs: list[OutputDiff], budget: Budget) -> list[Score]:
    return [diff.score(allowed) for diff, allowed in zip(diffs, budget.allowances(), strict=True)]


def _passes(scores: list[Score], share: float = 1) -> bool:
    return all(score.error <= share for score in scores)


def broadcasts_to(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def _require_meaningful(diff: OutputDiff, allowed: Array) -> None:
    """Raises Unjudgeable if the budget is larger than the answer, and the output needs much of it."""
    if diff.format is None or not (largest := diff.size.max()):
        return
    if np.mean(allowed > largest) > 0.5 and diff.distance.max() > largest / 4:
        raise Unjudgeable("it is ill-conditioned: rounding alone can move the answer by its whole size")
