"""The operators that programs draw on. They are OpInfo's, with the samples and traits that the `ops` suite uses."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from farm import Traits

from ..ops import opinfo
from ..ops.hard.mutation import tensors_of
from ..ops.hard.seeds import is_usable
from ..ops.opinfo import Sample
from ..ops.traits import traits_of
from ..torch_internals import aten_schemas, is_core_op
from .graph import Rounding

Family = Literal["pointwise", "view", "movement", "indexing", "reduction", "other"]

# These are written in Python on top of other operators, or have complex answers.
_LEFT_OUT = ("_", "masked.", "special.", "signal.", "fft.", "sparse.", "jiterator", "torch.ops.")
_ROUNDING: dict[str, Rounding] = {"moves": "moves", "exact": "exact", "arithmetic": "once"}
# Some operators have thousands of samples, and making them all would take longer than drawing the programs.
_MAX_SAMPLES = 60
# How much more often an operator is drawn if tensors have it as a method, and if it is in the Core ATen set.
_METHOD_WEIGHT, _CORE_WEIGHT = 2, 4


@dataclass(frozen=True)
class Operator:
    #: OpInfo's name, and the name in `torch`, which lacks OpInfo's suffix for a variant.
    name: str
    path: str
    traits: Traits

    @property
    def attribute(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def function(self) -> Any:
        return opinfo.function(self.name)

    @cached_property
    def is_function(self) -> bool:
        return _is_function(self.path)

    @property
    def is_method(self) -> bool:
        return hasattr(Tensor, self.path)

    @property
    def has_in_place(self) -> bool:
        # An in-place view changes a tensor's shape, and not its memory.
        return hasattr(Tensor, f"{self.path}_") and self.family != "view"

    @property
    def rounding(self) -> Rounding:
        return _ROUNDING.get(self.traits.kind, "often")

    @cached_property
    def is_core(self) -> bool:
        return is_core_op(self.attribute) or is_core_op(f"_{self.attribute}")

    @cached_property
    def weight(self) -> float:
        """An operator that OpInfo splits into variants is drawn no more often for that."""
        variants = sum(x.path == self.path for x in operators().values())
        return (1 + _METHOD_WEIGHT * self.is_method + _CORE_WEIGHT * self.is_core) / variants

    @cached_property
    def _schema_arguments(self) -> list[Any]:
        return [argument for schema in aten_schemas(self.attribute) for argument in schema.arguments]

    @cached_property
    def takes_number(self) -> bool:
        return any("number" in str(argument.type) for argument in self._schema_arguments)

    @cached_property
    def family(self) -> Family:
        names = {argument.name for argument in self._schema_arguments}
        aliases = (argument.alias_info for argument in self._schema_arguments)
        if self.traits.pointwise:
            return "pointwise"
        if self.traits.kind == "moves" and any(alias and not alias.is_write for alias in aliases):
            return "view"
        if any(
            x.name in ("index", "indices", "mask") and "Tensor" in str(x.type) and not x.is_out
            for x in self._schema_arguments
        ):
            return "indexing"
        return "movement" if self.traits.kind == "moves" else "reduction" if "dim" in names else "other"

    def takes(self, dtype: str) -> bool:
        return opinfo.declared_on(self.name, getattr(torch, dtype), "cpu")

    @cached_property
    def source(self) -> torch.dtype:
        """The dtype of its samples."""
        return torch.float32 if self.takes("float32") else torch.int64

    @cached_property
    def samples(self) -> Sequence[Sample]:
        made = opinfo.samples(self.name, self.source, 0, _MAX_SAMPLES)
        return [x for x in made if is_usable(x, self.source) and any(t.dtype == self.source for t in tensors_of(x))]


def _is_function(path: str) -> bool:
    try:
        return callable(pkgutil.resolve_name(f"torch:{path}"))
    except AttributeError:
        return False


def _has_one_answer(traits: Traits) -> bool:
    """Whether the judge can follow it without its traits, as it must inside a program."""
    special = (traits.matrices, traits.reads_storage, traits.bit_level, traits.support, traits.normwise, traits.saves)
    others = (traits.resamples, traits.sets_strides, traits.host_arguments, traits.kind in ("series", "uninitialised"))
    return not any((*special, *others))


@cache
def operators() -> dict[str, Operator]:
    found = (Operator(name, opinfo.base_name(name), traits_of(name)) for name in opinfo.names())
    return {
        x.name: x
        for x in found
        if not x.name.startswith(_LEFT_OUT)
        and _has_one_answer(x.traits)
        and (x.is_function or x.is_method)
        and (x.takes("float32") or x.takes("int64"))
        # `x.half()` is a cast, and casts are drawn apart.
        and not isinstance(getattr(torch, x.path, None), torch.dtype)
    }


@cache
def of_family(family: Family) -> list[Operator]:
    return [x for x in operators().values() if x.family == family]


@cache
def number_operators() -> list[Operator]:
    return [x for x in operators().values() if x.takes_number and x.family != "reduction"]


@cache
def in_place_operators() -> list[Operator]:
    return [x for x in operators().values() if x.has_in_place]
