"""Turns a call into its `out=`, in-place or gradient variant."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farm import Call, Unjudgeable
from farm.authoring import POISON, Backward, leaves, map_leaves, outputs_by_path

from ..torch_internals import ComputeOpRecorder, schema_arguments
from .layouts import OVERLAPPING, can_have_layout, with_layout
from .values import InputFiller


def map_tensors(change: Callable[[Tensor], Tensor], call: Call) -> Any:
    """The call's args and kwargs, with `change` applied to each tensor."""
    return map_leaves(lambda x: change(x) if isinstance(x, Tensor) else x, (call.args, dict(call.kwargs)))


def outputs_of(call: Call) -> list[Any]:
    return list(_outputs_by_path(call).values())


def _outputs_by_path(call: Call) -> dict[str, Any]:
    """What the call returns on the CPU, on dense copies of its inputs. If the CPU lacks the op, meta is used."""
    device = "cpu" if call.declared_on("cpu") else "meta"
    args, kwargs = map_tensors(lambda x: x.to(device, copy=True, memory_format=torch.contiguous_format), call)
    return outputs_by_path((call.reference or call.function)(*args, **kwargs))


def _apply_layout(tensor: Tensor, layout: str | None, roomy: bool = False) -> Tensor:
    if layout and can_have_layout(layout, tensor.shape, tensor.dtype):
        return with_layout(tensor, layout, roomy)
    return tensor


def with_out(call: Call, layout: str | None) -> Call:
    def poison_like(output: Tensor) -> Tensor:
        if output.dtype == torch.bool:
            # A bool may hold only 0 or 1, so the poison is the wrong answer for each element.
            return torch.ones(output.shape, dtype=torch.bool) if output.is_meta else ~output.contiguous()
        filled = torch.full((*output.shape, output.element_size()), POISON, dtype=torch.uint8)
        return filled.view(output.dtype).squeeze(-1).clone()

    assert layout not in OVERLAPPING
    if layout == "aliased":
        return replace(call, out=call.args[0])
    outs = tuple(_apply_layout(poison_like(output), layout, roomy=True) for output in outputs_of(call))
    return replace(call, out=outs if len(outs) > 1 else outs[0])


def with_gradient(call: Call, inputs: tuple[int, ...], layout: str | None, rng: np.random.Generator) -> Call:
    def cotangent(output: Any) -> Tensor | None:
        if not (isinstance(output, Tensor) and (output.is_floating_point() or output.is_complex())):
            return None
        return _apply_layout(InputFiller(tuple(output.shape), rng).tensor("uniform", output.dtype), layout)

    # A gradient is always judged by the noise budget, whatever the operator's kind.
    traits = replace(call.traits, kind="formula", invariants=None, sets_strides=False)
    outputs = _outputs_by_path(call)
    backward = Backward(inputs, tuple(map(cotangent, outputs.values())), tuple(outputs))
    return replace(call, backward=backward, traits=traits, independent=None, precise=None)


def with_in_place(call: Call, function: Callable[..., Any]) -> Call:
    return replace(call, function=function, reference=call.reference or call.function, in_place=True)


@dataclass(frozen=True)
class AtenOut:
    """Calls an ATen `out` overload with a single `out=` keyword, as torch's own functions take it."""

    overload: Any
    names: tuple[str, ...]

    def __call__(self, *args: Any, out: Any, **kwargs: Any) -> Any:
        outs = dict(zip(self.names, out if isinstance(out, tuple) else [out], strict=True))
        return self.overload(*args, **kwargs, **outs)


def out_overload(func: Any) -> AtenOut | None:
    wanted = [(argument.name, argument.type) for argument in schema_arguments(func)]
    for overload in (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads()):
        inputs = [(x.name, x.type) for x in schema_arguments(overload) if not x.is_out]
        # A generated overload only copies the functional one's answer, so it tests nothing new.
        if overload is not func and inputs == wanted and torch.Tag.generated not in overload.tags:
            return AtenOut(overload, tuple(x.name for x in schema_arguments(overload) if x.is_out))
    return None


def as_aten_out(call: Call) -> Call:
    """The call as the one ATen op that it runs. That op may take `out=` where the Python function does not."""
    # An op such as batch norm writes to its inputs, and other cases share these tensors. Running on copies would not
    # do, since the recorded arguments become the new call's inputs.
    saved = [(x.untyped_storage(), x.untyped_storage().clone()) for x in call.tensors()]
    try:
        with torch.random.fork_rng(devices=[]), ComputeOpRecorder() as work:
            # A random op may leave its draws in an argument, and they must not depend on the cases before this one.
            torch.default_generator.manual_seed(0)
            returned = call.function(*call.args, **call.kwargs)
    finally:
        for storage, original in saved:
            storage.copy_(original)
    if len(work.calls) == 1 and next(leaves([returned])) is next(leaves([work.calls[0][3]])):
        func, args, kwargs, outputs = work.calls[0]
        # Further outputs are scratch space, or indices that only the operator's own traits explain.
        if (function := out_overload(func)) and len(list(leaves([outputs]))) == len(list(leaves([returned]))):
            call = replace(call, traits=replace(call.traits, defaults=None), independent=None, precise=None)
            return replace(call, function=function, reference=func, args=tuple(args), kwargs=kwargs)
    raise Unjudgeable("no single ATen op with an out overload does its work")
