"""Estimates what a hard case costs, and keeps an operator's cases within an allowance.

Only the structure of a call counts, and never a clock, so that every machine keeps the same cases.
A cost is about a millisecond of one core.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from .mutation import Mutation
from .operator import Accepted, Prober
from .seeds import SeedSample

# What a case costs before its first op, and then for each op and each output.
_CASE, _OP, _OUTPUT = 0.8, 0.5, 0.1
# With so many elements in its inputs and outputs, a case costs twice that. Sparse ones are made one at a time.
_DOUBLING, _SPARSE_DOUBLING = 6000, 500
# A backward pass has more ops. A series is slow in each reference, and mpmath settles their disputes.
_GRADIENT, _SERIES = 3, 6
# A pointwise formula may cancel, and then the judge follows it step by step.
_FORMULA = 2
# These take many products for each element.
_COMPLEX, _CONVOLUTION = 2, 2
# In 16 bits the judge often has to follow an op into its formula, and one that resamples has hundreds of steps.
_NARROW, _NARROW_RESAMPLING = 2, 30


@dataclass(frozen=True)
class CostedCase:
    twist: Mutation
    dtype: str
    cost: float


def estimate_cost(probe: Prober, base: SeedSample, twist: Mutation, dtype: str) -> CostedCase:
    traits, shapes = probe.subject.model(dtype).traits, probe.subject.shapes(twist)
    inputs = sum(map(math.prod, shapes))
    outputs = sum(map(math.prod, base.outputs))
    if twist.shape == "rank" and isinstance(lifted := probe(replace(base.twist, shapes=twist.shapes)), Accepted):
        outputs = sum(x.numel() for x in lifted.tensors)
    elif twist.shape in ("resized", "long") and twist.args != "window":
        for dimension in base.dimensions:
            number, dim = dimension.members[0]
            outputs = outputs * shapes[number][dim] ** dimension.degree // dimension.size**dimension.degree
    else:
        outputs = outputs * inputs // sum(map(math.prod, base.shapes))
    doubling = _SPARSE_DOUBLING if base.sparse else _DOUBLING
    cost = (_CASE + _OP * base.ops) * (1 + (inputs + outputs) / doubling) + _OUTPUT * len(base.outputs)
    cost *= _GRADIENT if twist.variant == "gradient" else 1
    cost *= _COMPLEX if "complex" in dtype else 1
    cost *= _CONVOLUTION if "groups" in base.parameters else 1
    cost *= _SERIES if traits.kind == "series" else 1
    cost *= _FORMULA if traits.kind == "formula" and traits.pointwise else 1
    if dtype in ("float16", "bfloat16", "complex32") and traits.kind not in ("moves", "exact"):
        cost *= _NARROW_RESAMPLING if traits.resamples else _NARROW
    return CostedCase(twist, dtype, cost)


def within_allowance(cases: Sequence[CostedCase], allowance: float) -> list[CostedCase]:
    """Those that fit, in their order. Any may stay, but one that is dear or crosses more axes is less likely to."""
    if sum(case.cost for case in cases) <= allowance:
        return list(cases)
    drawn = sorted(range(len(cases)), key=lambda n: _lot(cases[n]))
    spent = accumulate(cases[n].cost for n in drawn)
    return [cases[n] for n in sorted(n for n, total in zip(drawn, spent, strict=True) if total <= allowance)]


def _lot(case: CostedCase) -> float:
    twist = case.twist
    plain = (
        twist.shape in ("sample", "grid"),
        twist.args == "sample",
        twist.variant == "forward",
        twist.values == "uniform",
    )
    axes = plain.count(False) + bool(twist.layouts)
    return zlib.crc32(f"{case.dtype} {twist.dumps()}".encode()) * math.sqrt(case.cost) * axes
