"""A twist: what to do to a sample to make a hard case of it. It is the case's recipe."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farm.authoring.suite import leaves, map_leaves, tensor_keys

from ...generate.layouts import with_layout
from ...generate.values import InputFiller
from ..opinfo import Sample

Shape = tuple[int, ...]
#: An argument's position or name.
Key = int | str
#: In `layouts`, this stands for `out=`, or for the gradients of the outputs.
TARGET = -1


@dataclass(frozen=True)
class Mutation:
    """Tensors are known by their order among the sample's arguments."""

    #: The sample's name, and the dtype in which it was made.
    sample: str
    source: str
    #: The tensors whose values may be anything. They are drawn anew, and the others are repeated.
    free: tuple[int, ...] = ()
    #: Of those, the ones that must not be negative.
    positive: tuple[int, ...] = ()
    shapes: Mapping[int, Shape] = field(default_factory=dict)
    dtypes: Mapping[int, str] = field(default_factory=dict)
    #: Arguments that are replaced, or added.
    arguments: Mapping[Key, Any] = field(default_factory=dict)
    values: str = "uniform"
    #: The free tensors that get those values, if not all.
    valued: tuple[int, ...] = ()
    #: Whether integers must not be zero, since they may divide.
    nonzero: bool = False
    #: The layout `aliased` makes a tensor the very same as the first.
    layouts: Mapping[int, str] = field(default_factory=dict)
    variant: str = "forward"
    differentiated: tuple[int, ...] = ()
    #: The case's words for the `shape` and `args` axes.
    shape: str = "sample"
    args: str = "sample"

    def dumps(self) -> str:
        given = ((name, value) for name, value in vars(self).items() if value != getattr(_NONE, name))
        return json.dumps({name: list(x.items()) if isinstance(x, dict) else x for name, x in given})

    @staticmethod
    def loads(text: str) -> Mutation:
        given: dict[str, Any] = {name: _tuples(value) for name, value in json.loads(text).items()}
        for name, value in given.items():
            given[name] = dict(value) if isinstance(getattr(_NONE, name), dict) else value
        return Mutation(**given)

    def outline(self, sample: Sample, dtype: torch.dtype) -> Sample:
        """The arguments, with tensors that have shapes and dtypes and no memory."""
        return self._remade(sample, dtype, lambda n, x, shape, own: torch.empty(shape, dtype=own, device="meta"))

    def apply(self, sample: Sample, dtype: torch.dtype, rng: np.random.Generator, pointwise: bool) -> Sample:
        valued = self.valued or self.free
        made: list[Tensor] = []

        def make(number: int, original: Tensor, shape: Shape, own: torch.dtype) -> Tensor:
            layout = self.layouts.get(number)
            if layout == "aliased":
                return made[0]
            if number not in self.free:
                tensor = _repeated(original, shape)
                # A small negative number must not wrap around to a vast one.
                tensor = (tensor if own.is_signed or not tensor.is_signed() else tensor.abs()).to(own)
            else:
                place = (valued.index(number), len(valued)) if pointwise and number in valued else None
                tensor = InputFiller(shape, rng, place).tensor(self.values if number in valued else "uniform", own)
                tensor = tensor.abs() if number in self.positive and own.is_signed and not own.is_complex else tensor
                if self.nonzero and not (own.is_floating_point or own.is_complex):
                    tensor = torch.where(tensor == 0, torch.ones_like(tensor), tensor)
                if self.dtypes and not shape:
                    # torch rounds an operand of rank 0 to the others' dtype, which the reference would not.
                    tensor = tensor.to(torch.bfloat16).to(own) if own.is_floating_point else tensor
            made.append(with_layout(tensor, layout) if layout else tensor)
            return made[-1]

        return self._remade(sample, dtype, make)

    def _remade(
        self, sample: Sample, dtype: torch.dtype, make: Callable[[int, Tensor, Shape, torch.dtype], Tensor]
    ) -> Sample:
        source = getattr(torch, self.source)
        follows = {source.to_real(): dtype.to_real()} if source.is_complex else {}
        follows[source] = dtype
        numbers = count()

        def remake(leaf: Any) -> Any:
            if isinstance(leaf, torch.dtype):
                return follows.get(leaf, leaf)
            if not isinstance(leaf, Tensor):
                return leaf
            n = next(numbers)
            own = getattr(torch, self.dtypes[n]) if n in self.dtypes else follows.get(leaf.dtype, leaf.dtype)
            return make(n, leaf, self.shapes.get(n, tuple(leaf.shape)), own)

        args, kwargs = map_leaves(remake, (list(sample.args), sample.kwargs))
        for key, value in self.arguments.items():
            (args if isinstance(key, int) else kwargs)[key] = value
        return Sample(tuple(args), kwargs)


_NONE = Mutation("", "")


def tensors_of(sample: Sample) -> list[Tensor]:
    return [leaf for leaf in leaves((sample.args, sample.kwargs)) if isinstance(leaf, Tensor)]


def arguments_of(sample: Sample) -> dict[Key, Any]:
    return dict([*enumerate(sample.args), *sample.kwargs.items()])


def keys_of(sample: Sample) -> list[Key]:
    return tensor_keys(sample.args, sample.kwargs)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _repeated(tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.shape == shape:
        return tensor
    wanted = math.prod(shape)
    return tensor.reshape(-1).repeat(-(-wanted // tensor.numel()))[:wanted].reshape(shape).clone()
