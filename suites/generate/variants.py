"""Turns a call into its `out=`, in-place or gradient variant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from farm import Call, Unjudgeable
from farm.authoring.outputs import outputs_by_path
from farm.authoring.suite import POISON, Backward, leaves, map_leaves

from .layouts import OVERLAPPING, applies, with_layout
from .values import InputFiller


def outputs_of(call: Call) -> list[Any]:
    return list(_outputs_by_path(call).values())


def _outputs_by_path(call: Call) -> dict[str, Any]:
    """What the call returns on the CPU, on dense copies of its inputs. If the CPU lacks it: as inferred."""
    device = "cpu" if call.declared_on("cpu") else "meta"

    def copy(leaf: Any) -> Any:
        is_tensor = isinstance(leaf, Tensor)
        return leaf.to(device, copy=True, memory_format=torch.contiguous_format) if is_tensor else leaf

    args, kwargs = map_leaves(copy, (call.args, dict(call.kwargs)))
    return outputs_by_path((call.reference or call.function)(*args, **kwargs))


def _arranged(tensor: Tensor, layout: str | None, roomy: bool = False) -> Tensor:
    return with_layout(tensor, layout, roomy) if layout and applies(layout, tensor.shape, tensor.dtype) else tensor


def with_out(call: Call, layout: str | None) -> Call:
    def poisoned(model: Tensor) -> Tensor:
        if model.dtype == torch.bool:
            # Any byte but 0 and 1 would be undefined, so this is the wrong answer in each place.
            return torch.ones(model.shape, dtype=torch.bool) if model.is_meta else ~model.contiguous()
        filled = torch.full((*model.shape, model.element_size()), POISON, dtype=torch.uint8)
        return filled.view(model.dtype).squeeze(-1).clone()

    assert layout not in OVERLAPPING
    if layout == "aliased":
        return replace(call, out=call.args[0])
    outs = tuple(_arranged(poisoned(model), layout, roomy=True) for model in outputs_of(call))
    return replace(call, out=outs if len(outs) > 1 else outs[0])


def with_gradient(call: Call, inputs: tuple[int, ...], layout: str | None, rng: np.random.Generator) -> Call:
    def cotangent(model: Any) -> Tensor | None:
        if not (isinstance(model, Tensor) and (model.is_floating_point() or model.is_complex())):
            return None
        return _arranged(InputFiller(tuple(model.shape), rng).tensor("uniform", model.dtype), layout)

    # A gradient is a formula, whatever the operator is.
    traits = replace(call.traits, kind="formula", invariants=None, sets_strides=False)
    outputs = _outputs_by_path(call)
    backward = Backward(inputs, tuple(map(cotangent, outputs.values())), tuple(outputs))
    return replace(call, backward=backward, traits=traits, independent=None, precise=None)


def in_place(call: Call, function: Callable[..., Any]) -> Call:
    return replace(call, function=function, reference=call.reference or call.function, in_place=True)


class ComputeOpRecorder(TorchDispatchMode):
    """Records the ATen calls that are not views."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        if not func.is_view and not func.name().startswith("aten::empty"):
            self.calls.append((func, args, kwargs or {}, returned))
        return returned


@dataclass(frozen=True)
class AtenOut:
    """An ATen op's `out` overload, called as `torch`'s functions are."""

    overload: Any
    names: tuple[str, ...]

    def __call__(self, *args: Any, out: Any, **kwargs: Any) -> Any:
        return self.overload(
            *args, **kwargs, **dict(zip(self.names, out if isinstance(out, tuple) else [out], strict=True))
        )


def lowered(call: Call) -> Call:
    """The one ATen op that does the call's work. It may take `out=` where the Python function does not."""
    with ComputeOpRecorder() as work:
        returned = call.function(*call.args, **call.kwargs)
    if len(work.calls) == 1 and next(leaves([returned])) is next(leaves([work.calls[0][3]])):
        func, args, kwargs, outputs = work.calls[0]
        wanted = [(argument.name, argument.type) for argument in func._schema.arguments]
        for overload in (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads()):
            inputs = [(argument.name, argument.type) for argument in overload._schema.arguments if not argument.is_out]
            # A generated overload only copies the functional one's answer.
            if overload is not func and inputs == wanted and torch.Tag.generated not in overload.tags:
                # Further outputs are scratch space, or indices that only the operator's own traits explain.
                if len(list(leaves([outputs]))) != len(list(leaves([returned]))):
                    break
                traits = replace(call.traits, defaults=None)
                return replace(
                    call,
                    function=AtenOut(overload, tuple(x.name for x in overload._schema.arguments if x.is_out)),
                    reference=func,
                    args=tuple(args),
                    kwargs=kwargs,
                    traits=traits,
                    independent=None,
                    precise=None,
                )
    raise Unjudgeable("no single ATen op with an out overload does its work")
