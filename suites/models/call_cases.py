"""Makes the cases of a model's ATen calls: their names, their hard values, and the depth of each."""

import hashlib
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from farm import Case, Depth, Group, layout_of

from ..generate.cases import new_case
from ..generate.values import GRADIENT_KINDS, hard_kinds
from .aten_call import REAL, AtenCall, Slot, decode
from .aten_traits import is_view
from .tensor_recipe import TensorRecipe

CALL = "call"
# The hard values that `standard` has. `deep` has all.
_STANDARD_KINDS = ("nan", "large", "same_sign")
# A call with more elements takes seconds to judge, so only `deep` gives it hard values.
_LARGE = 1 << 22
# The judge keeps about this many bytes for each element of an input, and of an output.
BYTES_PER_INPUT, BYTES_PER_OUTPUT = 40, 80
# A longer name is cut, and ends in a hash.
_MAX_NAME = 120


def call_cases(suite: str, model: str, calls: Sequence[AtenCall]) -> Iterator[tuple[Depth, Case]]:
    """Each case with the first depth that has it. An id is like `models/addmm/float32/encoder/t768+t16x3072+...`."""
    seen: Counter[tuple[Group, str]] = Counter()
    for call in calls:
        group, name = Group(suite, call.op, call.dtype), _name(call)
        seen[group, name.lower()] += 1
        name = f"{model}/{name}" + (f"@{count}" if (count := seen[group, name.lower()]) > 1 else "")
        sizes = [math.prod(x.shape) for x in call.tensors]
        fields = {
            "variant": CALL,
            "layout": next((x for x in map(_layout, call.tensors) if x != "contiguous"), "contiguous"),
            "rank": max((len(x.shape) for x in call.tensors), default=0),
            "size": max(sizes, default=call.output_size),
            "recipe": (call.dumps(),),
            "form": zlib.crc32(name.encode()) + 1,
            "memory": BYTES_PER_INPUT * sum(sizes) + BYTES_PER_OUTPUT * call.output_size,
        }
        yield "standard" if is_view(call.func) else "quick", new_case(group, name, values=REAL, **fields)
        for kind in _hard_kinds(call):
            is_cheap = kind in _STANDARD_KINDS and sum(sizes) + call.output_size <= _LARGE
            yield "standard" if is_cheap else "deep", new_case(group, f"{name}/values={kind}", values=kind, **fields)


def _hard_kinds(call: AtenCall) -> list[str]:
    traits = call.traits
    if is_view(call.func) or call.is_random or traits.matrices or not (call.forward or call.free_tensors()):
        return []
    dtype = getattr(torch, call.dtype)
    kinds = [*hard_kinds(dtype, traits), *([] if traits.pointwise else ["same_sign", "spikes"])]
    if not call.is_backward:
        return kinds
    # Beside a large mean, a saved mean or logsumexp is rounded by more than the spread that it should describe.
    return [kind for kind in kinds if kind in GRADIENT_KINDS and not (call.forward and kind == "large_mean")]


def _layout(recipe: TensorRecipe) -> str:
    return layout_of(torch.empty(0, device="meta").as_strided(recipe.shape, recipe.strides, recipe.offset))


def _name(call: AtenCall) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, Slot):
            tensor = call.tensors[value.position]
            notes = [x for x in (tensor.dtype, _layout(tensor)) if x not in (call.dtype, "contiguous")]
            return ".".join(["t" + "x".join(map(str, tensor.shape)), *notes])
        if isinstance(value, list):
            return "_".join(map(spell, value)) or "empty"
        # A model may compute a number from its data, and another processor may round that differently.
        if isinstance(value, (float, complex)):
            return type(value).__name__
        return re.sub(r"[^\w.-]+", "_", str(value).removeprefix("torch."))

    overload = call.overload.partition(".")[2]
    parts = [*([] if overload == "default" else [overload]), *(spell(decode(x)) for x in call.args)]
    parts += [
        f"{key}={spell(decode(x))}" for key, x in call.kwargs.items() if key not in ("device", "layout", "pin_memory")
    ]
    name = "+".join(parts)
    if len(name) > _MAX_NAME:
        return f"{name[: _MAX_NAME - 10]}..{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name
