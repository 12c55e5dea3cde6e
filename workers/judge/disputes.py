"""Holds a verdict against a second reference, since torch's float64 shares code with its backends."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from farm import Unjudgeable
from farm.words import Verdict

from . import reference
from .formats import format_of, is_inexact, to_array
from .measure import distance
from .values import Trial


def cross_checked(trial: Trial, verdict: Verdict, expected: list[Tensor]) -> Verdict:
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
    if len(expected) == 1:
        format = format_of(torch.float64) if is_inexact(expected[0].dtype) else None
        apart = distance(to_array(expected[0]), to_array(second[0]), format)
        if (precise := reference.precise(call, expected[0], _most_disputed(apart, expected[0]))) is not None:
            settled = trial.against([precise])
            return replace(settled, message=f"{settled.message} (by mpmath)") if settled.message else settled
    wrong_by, failure = ("torch in float64", verdict) if verdict.status == "fail" else (source, other)
    raise Unjudgeable(f"the references disagree, and only by {wrong_by}, {failure.message}")


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one, other) or bool(((one == other) | (one.isnan() & other.isnan())).all())


def _most_disputed(apart: np.ndarray, expected: Tensor) -> np.ndarray:
    """The positions where the references differ by more than their last bits."""
    size = np.nan_to_num(np.abs(to_array(expected)), posinf=0) if is_inexact(expected.dtype) else 0
    return np.flatnonzero(apart > size * 2.0**-51)
