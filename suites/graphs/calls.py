"""Draws a call of one of OpInfo's operators on a value of the program.

A sample shows how the operator's arguments fit together. For example, a sample of `mm` has the shapes (5, 3) and
(3, 10). For a value of shape (4, 17), each 5 becomes 4 and each 3 becomes 17, so the other operand is (17, 10). The
options are then drawn by the mutators of the `ops` suite.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm.authoring import leaves, map_leaves

from ..ops.hard import arguments
from ..ops.hard.mutation import Key, Mutation, arguments_of, keys_of, tensors_of
from ..ops.hard.parameters import parameters_of
from ..ops.hard.seeds import SeedSample
from ..ops.opinfo import Sample
from . import catalog
from .builder import Builder, Code, literal
from .catalog import Operator
from .graph import Shape
from .trial import Rejected, dtype_name

# People write these with Python's operators, and Dynamo's graph then has other targets.
_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floor_divide": "//",
    "remainder": "%",
    "pow": "**",
    "matmul": "@",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_HOST_OPTIONS = ("device", "requires_grad")
# A larger scalar would mostly push the program out of range.
_LARGEST_SCALAR = 8
# With fewer elements, a sample does not show which values an argument may take.
_TELLING_ELEMENTS = 4
# Most steps that change nothing or leave one value are drawn again. Compilers treat them specially, so a few stay.
_DULL_REJECTED = 0.85
_PREPROCESSED = 0.3


def example_input(builder: Builder, operator: Operator) -> Code:
    """A new input with the rank and the range of values that a sample has."""
    lead = _lead(operator, _any_sample(builder, operator))
    sizes = {size: builder.rng.choice(builder.plan.sizes) for size in lead.shape if size > 1 and builder.chance(0.7)}
    shape = builder.shape(2) if operator.traits.pointwise else [sizes.get(size, size) for size in lead.shape]
    return builder.new_input(shape, bounds=_bounds(lead, builder.plan.dtype))


def draw_call(builder: Builder, operator: Operator, x: str, in_place: bool = False) -> None:
    """Adds a step that calls the operator on the value `x`, and on whatever else it needs."""
    if not operator.takes(dtype_name(builder[x].dtype)):
        raise Rejected("the operator lacks the dtype")
    builder.current, sample = x, _any_sample(builder, operator, builder[x].dim())
    fitter = _Fitter(builder, operator, sample, x, in_place)
    args, kwargs = fitter.arguments()
    if in_place and args[0] != x:
        raise Rejected("it does not write to the value")
    if in_place and not operator.traits.pointwise and x in leaves((args[1:], kwargs)):
        raise Rejected("it reads the memory that it writes")
    text, rounding = _spell(builder, operator, args, kwargs, in_place), operator.rounding
    # With `alpha`, even an addition is two steps.
    rounding = "often" if rounding == "once" and kwargs else rounding
    if in_place:
        builder.write(f"{operator.name}_", text, rounding)
        return
    result = builder.emit(operator.name, text, rounding, operator.traits.invariants is not None)
    if _is_dull(builder.trial.wide(result), builder.trial.wide(x)) and builder.chance(_DULL_REJECTED):
        raise Rejected("it changes nothing, or all its elements are equal")


def _is_dull(result: Tensor, operand: Tensor) -> bool:
    result, operand = result.double(), operand.double()
    is_same = result.shape == operand.shape and torch.allclose(result, operand)
    return is_same or torch.allclose(result.amax(), result.amin())


def _any_sample(builder: Builder, operator: Operator, rank: int | None = None) -> Sample:
    if not operator.samples:
        raise Rejected("the operator has no usable sample")
    fitting = [x for x in operator.samples if _lead(operator, x).dim() == rank and not operator.traits.pointwise]
    rich = [x for x in operator.samples if _lead(operator, x).numel() > 1]
    return builder.rng.choice(fitting if fitting and builder.chance(0.85) else rich or operator.samples)


def _lead(operator: Operator, sample: Sample) -> Tensor:
    """The tensor whose place the program's value takes."""
    return next(x for x in tensors_of(sample) if x.dtype == operator.source)


def _bounds(model: Tensor, dtype: str) -> tuple[float, float] | None:
    """The range of a new input, if the sample has no negative value there, as for a variance or a logarithm."""
    if (model < 0).any() or model.numel() < _TELLING_ELEMENTS:
        return None
    if not getattr(torch, dtype).is_floating_point:
        return 1, _LARGEST_SCALAR
    return (0.125, 0.875) if model.max() <= 1 else (1.125, 3)


def _spell(builder: Builder, operator: Operator, args: list[Any], kwargs: dict[str, Any], in_place: bool) -> str:
    symbol = _SYMBOLS.get(operator.path) or (None if in_place else _COMPARISONS.get(operator.path))
    if symbol and len(args) == 2 and not kwargs and builder.chance(0.7):
        left, right = (f"({text})" if " " in text or text[0] == "-" else text for text in map(literal, args))
        return f"{left} {symbol}{'=' if in_place else ''} {right}"
    texts = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in kwargs.items())]
    as_method = operator.is_method and isinstance(args[0], Code) and args[0] in builder.trial.memory
    if in_place or not operator.is_function or (as_method and builder.chance(0.6)):
        if not (in_place or callable(getattr(Tensor, operator.path))):
            return f"{texts[0]}.{operator.path}"
        return f"{texts[0]}.{operator.path}{'_' if in_place else ''}({', '.join(texts[1:])})"
    return f"torch.{operator.path}({', '.join(texts)})"


class _Fitter:
    """Fits the arguments of a sample to the value `x`."""

    def __init__(self, builder: Builder, operator: Operator, sample: Sample, x: str, in_place: bool) -> None:
        self._builder = builder
        self._operator = operator
        self._sample = sample
        self._x = x
        self._in_place = in_place
        self._lead = _lead(operator, sample)
        self._shape: Shape = tuple(builder[x].shape)
        self._dtype = builder[x].dtype
        self._parameters = parameters_of(operator.name, operator.function, sample)

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        tensors, keys = tensors_of(self._sample), keys_of(self._sample)
        shapes = [self._shape if x is self._lead else self._fit_shape(x.shape) for x in tensors]
        mutation = self._draw_options(shapes)
        given = {key: self._fit_option(value) for key, value in arguments_of(self._sample).items()}
        given |= {key: self._as_number(value) for key, value in mutation.arguments.items()}
        dim = given.get(self._parameters["dim"].key) if "dim" in self._parameters else None
        # Some operators take numbers for all their other operands, or for none.
        numbers = self._operator.traits.pointwise and self._builder.chance(0.35 + self._builder.plan.parametric / 2)
        positions = iter(range(len(tensors)))

        def operand(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return self._dtype if leaf is self._operator.source else leaf
            n = next(positions)
            if leaf is self._lead:
                return Code(self._x)
            if numbers and leaf.dtype == self._operator.source:
                return self._builder.number(self._dtype.is_floating_point and self._builder.chance(0.85))
            return self._tensor(leaf, mutation.shapes.get(n, shapes[n]), keys[n], dim)

        given = map_leaves(operand, given)
        args = [value for key, value in given.items() if isinstance(key, int)]
        if self._operator.traits.pointwise and len(args) == 2 and not self._in_place and self._builder.chance(0.3):
            args.reverse()
        return args, {key: x for key, x in given.items() if isinstance(key, str) and key not in _HOST_OPTIONS}

    def _fit_shape(self, shape: Sequence[int]) -> Shape:
        """Gives each size that the sample's lead has too the size of the value in that place."""
        if self._operator.traits.pointwise:
            return self._shape
        lead, fitted = self._lead.shape, []
        from_back = len(lead) != len(self._shape) and self._builder.chance(0.5)
        for dim, size in enumerate(shape):
            places = [n for n, x in enumerate(lead) if x == size]
            aligned = dim + len(lead) - len(shape)
            if size == 1 and aligned not in places:
                places = []
            is_aligned = aligned in places and self._builder.chance(0.8)
            place = aligned if is_aligned else self._builder.rng.choice(places or [-1])
            place += len(self._shape) - len(lead) if from_back else 0
            fitted.append(self._shape[place] if places and 0 <= place < len(self._shape) else size)
        same = len(shape) == len(lead) != len(self._shape) and tuple(shape) == tuple(lead)
        return self._shape if same else tuple(fitted)

    def _draw_options(self, shapes: list[Shape]) -> Mutation:
        builder, operator, tensors = self._builder, self._operator, tensors_of(self._sample)
        unchanged = Mutation("", dtype_name(operator.source))
        indices = frozenset(n for n, x in enumerate(tensors) if x.dtype == torch.int64 != operator.source)
        seed = SeedSample(
            unchanged, self._sample, shapes, self._parameters, frozenset(), frozenset(), indices, (), 1, False
        )
        if builder.chance(0.5) and (window := arguments.window(seed, operator.name, builder.rng)):
            if len(shapes) == 1 or window.shapes[0][:2] == self._shape[:2]:
                return window
            # Its weights and groups are for another number of channels.
            groups = self._parameters["groups"].key if "groups" in self._parameters else None
            return replace(unchanged, arguments={key: x for key, x in window.arguments.items() if key != groups})
        drawn: dict[Key, Any] = {}
        scalars = (x for x in arguments.scalars(seed, self._dtype, operator.traits) if _is_moderate(x))
        for mutations in (list(arguments.options(seed)), list(scalars)):
            while mutations and builder.chance(0.4):
                drawn |= builder.rng.choice(mutations).arguments
        return replace(unchanged, arguments=drawn)

    def _as_number(self, value: Any) -> Any:
        return self._builder.number(True, value) if type(value) is float and math.isfinite(value) else value

    def _fit_option(self, value: Any) -> Any:
        builder, lead = self._builder, self._lead.shape
        if type(value) is int:
            return self._fit_integer(value)
        if type(value) is float:
            return self._as_number(value)
        if not (isinstance(value, (list, tuple)) and value and all(type(x) is int for x in value)):
            return value
        names = [name for name, x in self._parameters.items() if x.value is value]
        if "dims" in names and len(value) == len(lead) == len({x % len(lead) for x in value}):
            return tuple(builder.rng.sample(range(len(self._shape)), len(self._shape)))
        if not any("shape" in name or name in ("size", "sizes") for name in names):
            return tuple(map(self._fit_integer, value))
        only_moves = self._operator.traits.kind == "moves" and len(tensors_of(self._sample)) == 1
        keeps_elements = math.prod(value) == self._lead.numel() or -1 in value
        if only_moves and keeps_elements and "dim" not in self._parameters and builder.chance(0.9):
            return self._regrouped()
        return tuple(map(builder.size, self._fit_shape(value)))

    def _fit_integer(self, value: int) -> float | Code:
        builder = self._builder
        return builder.number(False, builder.rng.choice([-2, -1, 0, 1, 2, 2, 3])) if builder.chance(0.25) else value

    def _regrouped(self) -> tuple[Any, ...]:
        """Another shape with as many elements: some dimensions merged, one split, or all in another order."""
        builder, shape = self._builder, self._shape
        sizes: list[Any] = [builder.size(size) for size in shape]
        start = builder.rng.randrange(len(shape) or 1)
        stop = builder.rng.randint(start + 1, len(shape) or 1)
        merged = math.prod(shape[start:stop])
        factor = builder.size(builder.rng.choice([n for n in range(2, merged) if merged % n == 0] or [1]))
        middle: list[Any] = builder.rng.choice([[-1], [factor, -1], [-1, factor]])
        return tuple(builder.rng.choice([[-1], sizes[::-1], *([[*sizes[:start], *middle, *sizes[stop:]]] * 3)]))

    def _tensor(self, model: Tensor, shape: Shape, key: Key, dim: Any) -> Code:
        builder, traits = self._builder, self._operator.traits
        if model.dtype == self._operator.source and key not in (*traits.tame, *traits.fixed):
            dtype = dtype_name(self._dtype)
            if (bounds := _bounds(model, dtype)) and (not traits.pointwise or builder.chance(0.5)):
                return builder.new_input(shape, dtype, bounds)
            operand = builder.operand(shape, dtype, broadcasts=traits.pointwise)
            # Which integer an out-of-range float becomes is not defined.
            if self._in_place and builder[operand].is_floating_point() > self._dtype.is_floating_point:
                raise Rejected("it writes floats to integers")
            is_preprocessed = operand in builder.buffers and builder.chance(_PREPROCESSED)
            return self._preprocessed(operand) if is_preprocessed else operand
        if model.dtype == torch.bool:
            return builder.operand(shape, "bool", broadcasts=traits.pointwise and not builder.plan.mixes)
        names = {key, *(name for name, x in self._parameters.items() if x.key == key)}
        if model.is_floating_point() or any(isinstance(x, str) and x in traits.fixed for x in names):
            raise Rejected("it takes values that have a meaning, such as sorted ones or offsets")
        is_dim = type(dim) is int and -len(self._shape) <= dim < len(self._shape)
        bound = self._shape[dim] if is_dim else min(self._shape, default=1)
        computed = [x for x in builder.tensors() if builder[x].dtype == model.dtype and builder[x].shape == shape]
        if computed and key not in traits.fixed and builder.chance(0.5):
            return Code(builder.rng.choice(computed))
        return builder.new_input(shape, dtype_name(model.dtype), (0, bound), unique=key in traits.fixed)

    def _preprocessed(self, name: Code) -> Code:
        """A function of an input, so that a program is a graph and not only a chain."""
        builder = self._builder
        unary = [x for x in catalog.of_family("pointwise") if x.is_core and not x.takes_number]

        def draw() -> None:
            draw_call(builder, builder.rng.choice(unary), name)
            if not builder.is_like(builder.current, name):
                raise Rejected("it is not like the input")

        made = Code(builder.current) if builder.attempt(draw, 2) else name
        builder.current = self._x
        return made


def _is_moderate(mutation: Mutation) -> bool:
    return all(abs(x) <= _LARGEST_SCALAR for x in mutation.arguments.values())
