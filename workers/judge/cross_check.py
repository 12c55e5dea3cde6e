"""Holds a verdict against a second reference, since torch's float64 shares code with its backends."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from farm import Unjudgeable
from farm.model import Verdict

from . import reference
from .formats import format_of, to_array, widened
from .measure import distance
from .values import ValueComparison, broadcasts

_MOST_ASKED = 40


def cross_check(trial: ValueComparison, verdict: Verdict, expected: list[Tensor]) -> Verdict:
    call, source = trial.call, "NumPy"
    second = reference.independent(call, expected)
    if second is None and verdict.status == "fail" and call.traits.pointwise:
        second, source = list(trial.pick(reference.wide(call, vectorised=True))), "torch's vector loop"
    if second is None or all(map(_same, second, expected)):
        return verdict
    try:
        other = trial.against(second)
    except Unjudgeable:
        return verdict
    if other.status == verdict.status:
        # torch against its own float64 measures nothing, so then the other figure is the real one.
        return other if verdict.status == "pass" and not verdict.error else verdict
    if verdict.status == "pass" and call.traits.pointwise and _differ_only_at_special_values(trial, expected, second):
        return verdict
    if len(expected) == 1 and (settled := _settled(trial, expected[0], second[0])):
        return replace(settled, message=f"{settled.message} (by mpmath)") if settled.message else settled
    wrong_by, failure = ("torch in float64", verdict) if verdict.status == "fail" else (source, other)
    raise Unjudgeable(f"the references disagree, and only by {wrong_by}, {failure.message}")


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one, other) or bool(((one == other) | (one.isnan() & other.isnan())).all())


def _differ_only_at_special_values(trial: ValueComparison, first: list[Tensor], second: list[Tensor]) -> bool:
    """What a formula gives for a NaN, an infinity or a zero is a convention, and OpInfo's wrappers keep none."""
    special = torch.zeros(first[0].shape, dtype=torch.bool)
    for operand in map(widened, trial.call.tensors()):
        if broadcasts(operand.shape, special.shape):
            special |= ~operand.isfinite() | (operand == 0)
    patched = [torch.where(special, one, other) for one, other in zip(first, second, strict=True)]
    return bool(special.any()) and trial.against(patched).status == "pass"


def _settled(trial: ValueComparison, first: Tensor, second: Tensor) -> Verdict | None:
    """mpmath is slow, so it is asked about the largest differences. If one side is right in all, it is trusted."""
    if first.dtype != torch.float64:
        return None
    wide, answers = format_of(torch.float64), (to_array(first), to_array(second))
    apart = np.nan_to_num(distance(*answers, wide) / np.fmax(np.abs(answers[0]), wide.tiny), nan=np.inf)
    disputed = np.flatnonzero(apart > format_of(trial.observed[0].dtype).eps)
    # One for each distinct answer, since a row may repeat its operands.
    distinct = disputed[np.unique(np.stack(answers, 1)[disputed].view("V16"), return_index=True)[1]]
    asked = disputed if len(disputed) <= _MOST_ASKED else distinct[np.argsort(-apart[distinct])[:_MOST_ASKED]]
    if (precise := reference.precise(trial.call, first, asked)) is None:
        return None
    to_first, to_second = (distance(x[asked], to_array(precise)[asked], wide) for x in answers)
    if (to_second <= to_first).all():
        precise = second.clone().put_(torch.from_numpy(asked), precise.take(torch.from_numpy(asked)))
    elif len(asked) < len(disputed) and not (to_first <= to_second).all():
        # Each is wrong somewhere, so only what mpmath has computed can convict.
        observed = trial.observed[0].double().contiguous()
        convicted = trial.against([observed.put(torch.from_numpy(asked), precise.take(torch.from_numpy(asked)))])
        return convicted if convicted.status == "fail" else None
    return trial.against([precise])
