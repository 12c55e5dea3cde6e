"""One ATen call of a model as a recipe, from which a worker makes the call without the model."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from farm import Call, Traits, Unjudgeable
from farm.authoring import leaves, map_leaves

from ..generate.values import InputFiller
from ..torch_internals import schema_arguments
from . import aten_traits
from .tensor_recipe import TensorRecipe

#: The `values` of a case whose tensors are like those of the model.
REAL = "real"


@dataclass(frozen=True)
class AtenCall:
    #: Such as `addmm.default`.
    overload: str
    #: The arguments, as `encode` gives them.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    tensors: Sequence[TensorRecipe]
    #: The dtype of its first floating-point tensor, among the inputs and then the outputs.
    dtype: str
    #: How many elements its outputs have.
    output_size: int
    is_random: bool = False
    #: For a backward op: the forward call that saved tensors for it, such as means or the indices of maxima.
    forward: AtenCall | None = None
    #: For each tensor that it shares with that call: its position here, and among that call's tensors and outputs.
    shared: Sequence[Sequence[int]] = ()

    def dumps(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @staticmethod
    def loads(text: str) -> AtenCall:
        return _from_fields(json.loads(text))

    @property
    def op(self) -> str:
        return self.overload.partition(".")[0]

    @property
    def is_backward(self) -> bool:
        return "backward" in self.op

    @property
    def func(self) -> Any:
        return getattr(getattr(torch.ops.aten, self.op), self.overload.partition(".")[2])

    @property
    def traits(self) -> Traits:
        return aten_traits.traits_of(self.func, self.is_random)

    def free_tensors(self) -> list[int]:
        """The positions of the tensors that may hold any values."""
        names = dict(zip((x.name for x in schema_arguments(self.func)), self.args, strict=False)) | dict(self.kwargs)
        tame = {x.position for name in aten_traits.TAME_ARGUMENTS for x in _slots(names.get(name))}
        tame |= {position for position, _ in self.shared} | {n for n in self.traits.tame if isinstance(n, int)}
        # As in the gradient cases of `ops`: a large cotangent would magnify a valid underflow of the derivative.
        tame |= {0} if self.is_backward and self.traits.pointwise else set()
        floats = (n for n, x in enumerate(self.tensors) if x.fill == "floats" and x.torch_dtype.is_floating_point)
        return [n for n in floats if n not in tame]

    def call(self, values: str, rng: Generator) -> Call:
        if (traits := self.traits).matrices:
            raise Unjudgeable("it needs a matrix with a structure, which a recipe does not keep")
        tensors = self._make_tensors(values, rng)
        args, kwargs = self._arguments(tensors)
        free = {id(tensors[n]) for n in self.free_tensors()}
        arguments: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        held = ((key, x) for key, value in arguments for x in leaves([value]))
        fixed = tuple(key for key, x in held if isinstance(x, Tensor) and id(x) not in free)
        function = _FirstOutput(self.func) if aten_traits.saves_scratch(self.func) else self.func
        call = Call(self.op, self.dtype, function, args, kwargs, replace(traits, fixed=fixed))
        # Another device may save other things for its backward pass, and then refuse what the CPU saved.
        takes_saved = self.forward or (self.is_backward and not all(x.numel() for x in tensors))
        return replace(call, declared_on="cpu".__eq__) if takes_saved else call

    def _make_tensors(self, values: str, rng: Generator) -> list[Tensor]:
        free, pointwise = self.free_tensors() if values != REAL else [], self.traits.pointwise
        saved = self.forward.tensors_and_outputs(values, rng) if self.forward else []
        shared = {position: saved[theirs] for position, theirs in self.shared}

        def make(n: int, recipe: TensorRecipe) -> Tensor:
            if n in shared:
                return shared[n]
            if n not in free:
                return recipe.draw(rng)
            operand = (free.index(n), len(free)) if pointwise else None
            return InputFiller(recipe.own_shape, rng, operand).tensor(values, recipe.torch_dtype)

        return [recipe.laid_out(make(n, recipe)) for n, recipe in enumerate(self.tensors)]

    def tensors_and_outputs(self, values: str, rng: Generator) -> list[Tensor]:
        """The outputs are computed in float64, so that every processor rounds them to the same bits."""
        tensors = self._make_tensors(values, rng)
        args, kwargs = self._arguments(
            [x.to(torch.float64, copy=True) if x.is_floating_point() else x for x in tensors]
        )
        return [*tensors, *leaves([self.func(*args, **kwargs)])]

    def _arguments(self, tensors: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def fill(value: Any) -> Any:
            return map_leaves(lambda x: tensors[x.position] if isinstance(x, Slot) else x, decode(value))

        return tuple(map(fill, self.args)), {key: fill(value) for key, value in self.kwargs.items()}


@dataclass(frozen=True)
class Slot:
    """Stands for the tensor at this position."""

    position: int


@dataclass(frozen=True)
class _FirstOutput:
    overload: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.overload(*args, **kwargs)[0]


def encode(value: Any, positions: Mapping[int, int]) -> Any:
    """An argument as JSON. `positions` has each tensor's, by its id. Raises TypeError for what JSON cannot hold."""
    if isinstance(value, (list, tuple)):
        return [encode(item, positions) for item in value]
    if isinstance(value, Tensor):
        return {"tensor": positions[id(value)]}
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": value.type}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if value is None or isinstance(value, (int, float, str)):
        return value
    raise TypeError(f"a recipe cannot hold a {type(value).__name__}")


def decode(value: Any) -> Any:
    match value:
        case list():
            return list(map(decode, value))
        case {"tensor": position}:
            return Slot(position)
        case {"torch": name}:
            return getattr(torch, name)
        case {"device": name}:
            return torch.device(name)
        case {"complex": parts}:
            return complex(*parts)
    return value


def _slots(encoded: Any) -> list[Slot]:
    return [x for x in leaves([decode(encoded)]) if isinstance(x, Slot)]


def _from_fields(fields: dict[str, Any]) -> AtenCall:
    def recipe(fields: dict[str, Any]) -> TensorRecipe:
        values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}
        return TensorRecipe(**values)

    forward = fields["forward"] and _from_fields(fields["forward"])
    return replace(AtenCall(**fields), tensors=list(map(recipe, fields["tensors"])), forward=forward)
