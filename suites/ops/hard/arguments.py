"""Takes a call's options to their edges. Options are known by the names that torch gives them everywhere."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm import Traits

from .mutation import Key, Mutation, Shape, arguments_of
from .seeds import SeedSample

_FLAGS = ("keepdim", "descending", "largest", "align_corners", "right", "include_self")
_COUNTS = ("k", "n", "diagonal", "offset", "shifts", "correction")
_WINDOW = ("kernel_size", "stride", "padding", "dilation", "output_size", "size", "pad")

_MOST_PRODUCTS = 100_000

# Many kernels have a shortcut for each of the small ones.
_FLOATS = (0.0, 1.0, -1.0, 2.0, 0.5, -0.5, -2.0, 3.0, -0.0, 0.1, 1e4, 1e-3)
_NOT_FINITE = (math.inf, -math.inf, math.nan)
_INTEGERS = (0, 1, -1, 2, 3, 7, -3, 2**24 + 1, 2**31 - 1, 2**31 + 1, 2**53 + 1, -(2**53) - 1)
# Whose result would differ most from the case's own dtype comes first.
_PARTNERS = ("float32", "float16", "int64", "float64", "bfloat16", "int32", "bool", "uint8", "int8", "complex64")


def _changed(twist: Mutation, word: str, arguments: dict[Key, Any]) -> Mutation:
    return replace(twist, arguments={**twist.arguments, **arguments}, args=word)


def options(base: SeedSample) -> Iterator[Mutation]:
    """Each `dim`, flag and count at its edges, one at a time."""
    lead = base.shapes[0]
    for name, parameter in base.parameters.items():
        edges: list[Any] = []
        if name in ("dim", "dims") and not base.indices and not base.fixed:
            edges = [(), 0, -1, 1, (0, -1), tuple(range(len(lead)))[::-1], None]
        elif name in _FLAGS and not isinstance(parameter.value, (Tensor, list, tuple)):
            edges = [not parameter.value]
        elif name in _COUNTS and lead and (parameter.value is None or type(parameter.value) is int):
            edges = [0, 1, -1, lead[-1] - 1, lead[-1], lead[-1] + 1, -lead[-1] - 1]
        word = "dim" if name.startswith("dim") else "option"
        yield from (_changed(base.twist, word, {parameter.key: x}) for x in edges if x != parameter.value)


def scalars(base: SeedSample, dtype: torch.dtype, traits: Traits) -> Iterator[Mutation]:
    """Special numbers for each scalar argument, and in place of each operand of a pointwise operator."""
    given = arguments_of(base.sample)
    operands: list[Key] = []
    if traits.pointwise and not traits.oscillates and all(isinstance(x, Tensor) for x in base.sample.args):
        operands = [n for n in range(len(base.sample.args))[::-1] if n in base.twist.free and len(base.shapes) > 1]
    named = {
        name: p.key
        for name, p in base.parameters.items()
        if ("number" in p.type or name in ("p", "ord") or (traits.pointwise and "float" in p.type))
        and name not in ("eps", "correction", "rtol", "atol")
        and not isinstance(p.value, Tensor)
        and not (traits.support or traits.matrices or p.key in (*traits.tame, *traits.fixed))
    }
    for name, key in (*(("", key) for key in operands if key in given), *named.items()):
        numbers: list[Any]
        if name in ("p", "ord"):
            numbers = [0.0, 1.0, 2.0, 0.5, 3.0, -1.0, math.inf, -math.inf]
        elif dtype.is_floating_point or dtype.is_complex:
            # NaN may be a value. As a coefficient it means nothing.
            is_value = not name or traits.kind in ("moves", "exact")
            numbers = [*_FLOATS, *(_NOT_FINITE if is_value and dtype.is_floating_point else ()), 2]
        elif dtype == torch.bool:
            numbers = [True, False]
        else:
            numbers = [x for x in _INTEGERS if torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max]
            numbers += [] if name else [2.5]
        yield from (_changed(base.twist, "scalar", {key: number}) for number in numbers)


def mixed(base: SeedSample, dtype: str) -> Iterator[Mutation]:
    """Another dtype for one operand."""
    free = base.twist.free
    for partner in _PARTNERS if len(free) > 1 else ():
        for number in (free[1], free[0]) if partner != dtype else ():
            yield replace(base.twist, dtypes={number: partner}, args="mixed")


def window(base: SeedSample, op: str, rng: random.Random, long: bool = False) -> Mutation | None:
    """A draw of all of a window's options together, and of the sizes that it slides over.

    A `long` window covers thousands of elements.
    """
    parameters = {name: p for name, p in base.parameters.items() if not isinstance(p.value, Tensor)}
    if not op.startswith("nn.") or base.fixed or base.indices or not parameters.keys() & _WINDOW:
        return None
    lead = base.shapes[0]
    named = re.search(r"(\d)d", op)
    rank = int(named[1]) if named else 2 if "kernel_size" in parameters else max(len(lead) - 2, 1)
    if len(lead) <= rank:
        return None

    def each(*choices: int) -> Shape:
        # Kernels have their own code for square windows.
        return (rng.choice(choices),) * rank if rng.random() < 0.6 else tuple(rng.choices(choices, k=rank))

    extent = each((4099, 67, 17)[rank - 1]) if long else each(1, 2, 3, 4, 5, 5, 6, 7, 7, 8, *[17] * (rank < 3))
    kernel = extent if long else each(1, 2, 2, 3, 3, 4, 5)
    stride = rng.choice([kernel, each(1, 2, 3, 4), each(1, 2)])
    drawn: dict[str, Any] = {
        "kernel_size": kernel,
        "stride": stride,
        "padding": tuple(0 if long else rng.choice([0, size // 2, size // 2]) for size in kernel)
        if rng.random() < 0.6
        else each(0, 0, 0, 1, 3),
        # A wider gap could step over the whole input, and the maximum of nothing has no index.
        "dilation": each(1) if long else tuple(map(min, each(1, 1, 1, 2, 3), extent)),
        "output_padding": tuple(rng.choice([0, step - 1]) for step in stride),
        "ceil_mode": rng.random() < 0.6,
        "count_include_pad": rng.random() < 0.6,
        "divisor_override": rng.choice([None, None, None, 3]),
        "pad": tuple(rng.choice([0, 1, size - 1, size, -1]) for size in extent[::-1] for _ in "<>"),
    }
    for name in ("output_size", "size"):
        if name in parameters and parameters[name].value is not None and "kernel_size" not in parameters:
            drawn[name] = each(1, 2) if long else each(1, 2, 3, 4, 5, 7, 8, 11, 16)
    shapes = {0: (*lead[:-rank], *extent)}
    if "groups" in parameters and len(base.shapes) > 1:
        drawn["groups"] = groups = rng.choice([1, 2] if long else [1, 1, 2, 3, 8, 17])
        inputs, outputs = (1, 1) if long else rng.choice([(1, 1), (1, 2), (2, 3), (4, 4), (3, 1)])
        # A long window takes one position, unless it is transposed.
        positions = 1 if long and "output_padding" not in parameters else math.prod(extent)
        if positions * math.prod(kernel) * groups * inputs * outputs > _MOST_PRODUCTS:
            return None
        # A transposed convolution's weight has its input channels first.
        weight = (groups * inputs, outputs) if "output_padding" in parameters else (groups * outputs, inputs)
        shapes = {0: (*lead[: -rank - 1], groups * inputs, *extent), 1: (*weight, *kernel)}
        shapes |= {2: (groups * outputs,)} if len(base.shapes) > 2 else {}
        if rng.random() < 0.15 and not long:
            drawn |= {"padding": "same", "stride": each(1)}
    twist = _changed(base.twist, "window", {parameters[name].key: x for name, x in drawn.items() if name in parameters})
    return replace(twist, shapes=shapes, shape="long" if long else "sample")


def mistakes(base: SeedSample) -> Iterator[Mutation]:
    """Calls that are probably invalid, each in one way."""
    twist = replace(base.twist, args="invalid")
    for dimension in base.dimensions:
        if dimension.step > 1:
            yield base.resized(dimension, dimension.size + 1, twist)
    for number, shape in enumerate(base.shapes[:3]):
        longer = [(*shape[:dim], shape[dim] + 1, *shape[dim + 1 :]) for dim in range(len(shape))]
        for wrong in (*longer[:2], *longer[2:][-1:], shape[1:], (2, *shape), ()):
            yield replace(twist, shapes={**twist.shapes, number: wrong})
    rank = len(base.shapes[0])
    for name, parameter in base.parameters.items():
        if name in ("dim", "dims"):
            yield from (_changed(twist, "invalid", {parameter.key: x}) for x in (rank + 1, -rank - 2, (0, 0)))
        elif name in (*_WINDOW, *_COUNTS, "groups", "num_groups") and not isinstance(parameter.value, Tensor):
            yield from (_changed(twist, "invalid", {parameter.key: x}) for x in (0, -1, 97))
