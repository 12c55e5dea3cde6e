"""How an author describes a kernel's inputs, from which the farm makes its cases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

from farm.model.dtypes import parse_dtype
from farm.model.errors import UsageError

#: A number, the name of a size, or a function whose parameters are names of sizes.
Extent = int | str | Callable[..., int]
Bound = float | str | Callable[..., float] | None


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[Extent | EllipsisType, ...]
    dtype: str | None
    low: Bound
    high: Bound
    generate: Callable[..., Any] | None
    pack: Callable[..., Any] | None
    unpack: Callable[..., Any] | None


@dataclass(frozen=True)
class ScalarInput:
    dtype: str
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Size:
    min: int = 1
    max: int | None = None
    multiple_of: int = 1
    values: tuple[int, ...] = ()


Input = TensorInput | ScalarInput | Choice


def _require_order(what: str, low: Bound, high: Bound) -> None:
    if isinstance(low, (int, float)) and isinstance(high, (int, float)) and not low < high:
        raise UsageError(f"{what} needs low < high, but got {low} and {high}.")


def tensor(
    *shape: Extent | EllipsisType,
    dtype: object = None,
    low: Bound = None,
    high: Bound = None,
    generate: Callable[..., Any] | None = None,
    pack: Callable[..., Any] | None = None,
    unpack: Callable[..., Any] | None = None,
) -> TensorInput:
    """A tensor input. The farm sweeps each named size, the rank where there is a `...`, and the values.

    It has the case's dtype unless `dtype` is given. Values lie from `low` up to, but not at, `high`; or they
    come from `generate(shape, rng)`, with a NumPy generator. With `pack` and `unpack`, the kernel gets
    `pack(x)` and the reference gets `unpack(pack(x))`.
    """
    for extent in shape:
        named = isinstance(extent, str) and extent.isidentifier()
        if not (named or extent is ... or callable(extent) or (isinstance(extent, int) and extent >= 0)):
            raise UsageError(f"a size in farm.tensor is a name, a number, a function or ..., not {extent!r}.")
    if shape.count(...) > 1:
        raise UsageError("a farm.tensor may have only one `...`.")
    if (pack is None) != (unpack is None):
        raise UsageError("farm.tensor needs both pack= and unpack=, or neither.")
    _require_order("farm.tensor", low, high)
    return TensorInput(shape, None if dtype is None else parse_dtype(dtype), low, high, generate, pack, unpack)


def scalar(dtype: object, *, low: float | None = None, high: float | None = None) -> ScalarInput:
    """A number that the farm draws. The launcher gets a NumPy scalar, and the reference a Python one."""
    _require_order("farm.scalar", low, high)
    return ScalarInput(parse_dtype(dtype), low, high)


def choice(*values: Any) -> Choice:
    """An argument that takes each of these constants in turn."""
    if not values:
        raise UsageError("farm.choice needs at least one value.")
    return Choice(values)


def size(*, min: int = 1, max: int | None = None, multiple_of: int = 1, values: Sequence[int] = ()) -> Size:
    """What a named size may be: in a range and a multiple, or else one of `values`."""
    if min < 0 or multiple_of < 1 or (max is not None and -(-min // multiple_of) * multiple_of > max):
        raise UsageError(f"no size from {min} to {max} is a multiple of {multiple_of}.")
    return Size(min, max, multiple_of, tuple(values))
