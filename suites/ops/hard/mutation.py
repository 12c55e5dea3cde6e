"""A mutation says how to turn an OpInfo sample into a hard case. Its JSON text is the case's recipe."""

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

from farm.authoring import leaves, map_leaves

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
    """The changes to one sample. A tensor is identified by its position among the sample's tensors.

    Do not rename a field: recipes store the names, and a hash of the recipe decides which cases `deep` keeps.
    """

    #: The sample's name, and the dtype in which it was made.
    sample: str
    source: str
    #: The tensors that may hold any values. They are filled anew. The others repeat the sample's values.
    free: tuple[int, ...] = ()
    #: The free tensors that must not be negative.
    positive: tuple[int, ...] = ()
    shapes: Mapping[int, Shape] = field(default_factory=dict)
    dtypes: Mapping[int, str] = field(default_factory=dict)
    #: Arguments that are replaced, or added.
    arguments: Mapping[Key, Any] = field(default_factory=dict)
    values: str = "uniform"
    #: The free tensors that get the kind of values in `values`. Empty means all of them.
    valued: tuple[int, ...] = ()
    #: Whether integers must not be zero, because the operator may divide by them.
    nonzero: bool = False
    #: The layout `aliased` passes the first tensor again in this place.
    layouts: Mapping[int, str] = field(default_factory=dict)
    variant: str = "forward"
    differentiated: tuple[int, ...] = ()
    #: The case's labels on the `shape` and `args` axes.
    shape: str = "sample"
    args: str = "sample"

    def dumps(self) -> str:
        given = ((name, value) for name, value in vars(self).items() if value != getattr(_DEFAULTS, name))
        return json.dumps({name: list(x.items()) if isinstance(x, dict) else x for name, x in given})

    @staticmethod
    def loads(text: str) -> Mutation:
        given: dict[str, Any] = {name: _tuples(value) for name, value in json.loads(text).items()}
        for name, value in given.items():
            given[name] = dict(value) if isinstance(getattr(_DEFAULTS, name), dict) else value
        return Mutation(**given)

    def outline(self, sample: Sample, dtype: torch.dtype) -> Sample:
        """The mutated arguments with meta tensors, which is enough to name the case."""
        return self._rebuild(sample, dtype, lambda n, x, shape, target: torch.empty(shape, dtype=target, device="meta"))

    def apply(self, sample: Sample, dtype: torch.dtype, rng: np.random.Generator, pointwise: bool) -> Sample:
        valued = self.valued or self.free
        made: list[Tensor] = []

        def make(number: int, original: Tensor, shape: Shape, target: torch.dtype) -> Tensor:
            layout = self.layouts.get(number)
            if layout == "aliased":
                return made[0]
            if number not in self.free:
                tensor = _tile(original, shape)
                # A small negative number must not wrap around to a huge unsigned one.
                tensor = (tensor if target.is_signed or not tensor.is_signed() else tensor.abs()).to(target)
            else:
                place = (valued.index(number), len(valued)) if pointwise and number in valued else None
                tensor = InputFiller(shape, rng, place).tensor(self.values if number in valued else "uniform", target)
                tensor = (
                    tensor.abs() if number in self.positive and target.is_signed and not target.is_complex else tensor
                )
                if self.nonzero and not (target.is_floating_point or target.is_complex):
                    tensor = torch.where(tensor == 0, torch.ones_like(tensor), tensor)
                if self.dtypes and not shape:
                    # torch rounds an operand of rank 0 to the others' dtype, which the reference would not.
                    tensor = tensor.to(torch.bfloat16).to(target) if target.is_floating_point else tensor
            made.append(with_layout(tensor, layout) if layout else tensor)
            return made[-1]

        return self._rebuild(sample, dtype, make)

    def _rebuild(
        self, sample: Sample, dtype: torch.dtype, make: Callable[[int, Tensor, Shape, torch.dtype], Tensor]
    ) -> Sample:
        source = getattr(torch, self.source)
        dtype_map = {source.to_real(): dtype.to_real()} if source.is_complex else {}
        dtype_map[source] = dtype
        numbers = count()

        def remake(leaf: Any) -> Any:
            if isinstance(leaf, torch.dtype):
                return dtype_map.get(leaf, leaf)
            if not isinstance(leaf, Tensor):
                return leaf
            n = next(numbers)
            target = getattr(torch, self.dtypes[n]) if n in self.dtypes else dtype_map.get(leaf.dtype, leaf.dtype)
            return make(n, leaf, self.shapes.get(n, tuple(leaf.shape)), target)

        args, kwargs = map_leaves(remake, (list(sample.args), sample.kwargs))
        for key, value in self.arguments.items():
            (args if isinstance(key, int) else kwargs)[key] = value
        return Sample(tuple(args), kwargs)


_DEFAULTS = Mutation("", "")


def tensors_of(sample: Sample) -> list[Tensor]:
    return [leaf for leaf in leaves((sample.args, sample.kwargs)) if isinstance(leaf, Tensor)]


def arguments_of(sample: Sample) -> dict[Key, Any]:
    return dict([*enumerate(sample.args), *sample.kwargs.items()])


def keys_of(sample: Sample) -> list[Key]:
    """For each tensor, the position or name of the argument that holds it."""
    return [key for key, value in arguments_of(sample).items() for x in leaves([value]) if isinstance(x, Tensor)]


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _tile(tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.shape == shape:
        return tensor
    wanted = math.prod(shape)
    return tensor.reshape(-1).repeat(-(-wanted // tensor.numel()))[:wanted].reshape(shape).clone()
