"""Checks all that is not a value: the number of outputs, their shapes, dtypes and promised strides."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from farm import Call
from farm.model import Verdict
from farm.model.dtypes import normalize_dtype

from ..outcome import CallOutputs
from .formats import wide_dtype


def without_scratch(call: Call, observed: CallOutputs, native: CallOutputs | None) -> CallOutputs:
    """Makes what a device saves for its own backward pass look like the CPU's, where it may differ.

    It may save what the CPU leaves empty, and keep in float32 what the CPU narrows.
    """
    if not call.traits.saves or call.backward or native is None or len(native.outputs) != len(observed.outputs):
        return observed
    outputs = observed.outputs[:1]
    for saved, model in zip(observed.outputs[1:], native.outputs[1:], strict=True):
        if saved is None or model is None or not model.numel():
            outputs.append(model)
        else:
            outputs.append(saved.to(model.dtype) if saved.dtype == torch.float32 and model.itemsize == 2 else saved)
    return replace(observed, outputs=outputs)


def mismatch(call: Call, observed: CallOutputs, wide: CallOutputs, native: CallOutputs | None) -> Verdict | None:
    """The first fault of structure. Without `native`, only the kind of each dtype is known."""
    if len(observed.outputs) != len(wide.outputs):
        message = f"expected {len(wide.outputs)} outputs, got {len(observed.outputs)}"
        return Verdict("fail", message, "shape", "structure")
    models = (native if native and len(native.outputs) == len(wide.outputs) else wide).outputs
    for n, (output, expected, model) in enumerate(zip(observed.outputs, wide.outputs, models, strict=True)):
        if output is None or expected is None or model is None or output.shape != expected.shape:
            if output is None and expected is None:
                continue
            message = f"output {n}: expected {_shape(expected)}, got {_shape(output)}"
            return Verdict("fail", message, "shape", "structure")
        if output.dtype != model.dtype and (native or wide_dtype(output.dtype) != model.dtype):
            message = f"output {n}: expected {normalize_dtype(model.dtype)}, got {normalize_dtype(output.dtype)}"
            return Verdict("fail", message, "dtype", "structure")
        if broken := _broken_layout(call, output, model):
            return Verdict("fail", f"output {n}: {broken}", "layout", "structure")
    return None


def _shape(tensor: Tensor | None) -> str:
    return "None" if tensor is None else f"shape {list(tensor.shape)}"


def _broken_layout(call: Call, output: Tensor, model: Tensor) -> str | None:
    if output.layout != model.layout:
        return f"expected the layout {model.layout}, got {output.layout}"
    if output.layout != torch.strided:
        return None
    if call.traits.sets_strides and output.numel():
        strides = zip(output.shape, output.stride(), model.stride(), strict=True)
        if any(size > 1 and one != other for size, one, other in strides):
            return f"expected the strides {model.stride()}, got {output.stride()}"
    for asked in (*call.args, *call.kwargs.values()):
        if type(asked) is not torch.memory_format or asked == torch.preserve_format:
            continue
        if model.is_contiguous(memory_format=asked) and not output.is_contiguous(memory_format=asked):
            return f"expected {asked}, got the strides {output.stride()}"
    return None
