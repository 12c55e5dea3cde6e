"""Runs one case of a raw kernel several times, under conditions that must not change its answer."""

import inspect
import re
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from farm import Bypassed, Call, Kernel, Promise, Unsupported, layout_of
from farm.authoring import CallOutputs, Context, Fault
from farm.authoring.inputs import Input, ScalarInput
from farm.authoring.outputs import outputs_by_path
from farm.authoring.suite import map_leaves
from farm.model import Reason

from ..invoke import outputs_differ
from ..tensors import OTHER_POISON, as_tensors
from .device import GuardedDevice, LaunchConditions
from .memory import DeviceBuffer
from .programs import promise_of
from .runtime import Runtime
from .textures import DeviceTexture

_POSITIONS = re.compile(r"(\[\d+\])*")


def why_unsupported(runtime: Runtime, kernel: Kernel, dtype: str) -> str | None:
    """Why the kernel cannot run here in this dtype at all."""
    target = kernel.targets.get(runtime.language)
    if target is None:
        return f"kernel {kernel.name} has no {runtime.language} source"
    if dtype not in target.dtypes:
        return f"kernel {kernel.name} takes {', '.join(target.dtypes)} on {runtime.language}, not {dtype}"
    if lacking := [x for x in target.extensions if runtime.limits.extensions.isdisjoint(x.split("|"))]:
        why = f"kernel {kernel.name} needs {', '.join(lacking).replace('|', ' or ')}, which the device lacks"
        return ". ".join(filter(None, [why, runtime.how_to_get(lacking[0])]))
    return runtime.lacks(dtype)


def _require_supported(runtime: Runtime, kernel: Kernel, call: Call) -> None:
    if why := why_unsupported(runtime, kernel, call.dtype):
        raise Unsupported(why)
    if call.backward or call.reference or call.invalid or call.out is not None:
        raise Unsupported(f"kernel {kernel.name} takes only valid forward calls of its operator, with no out=")
    target, tensors = kernel.targets[runtime.language], list(call.tensors())
    rank = max((tensor.dim() for tensor in tensors), default=0)
    if target.ranks is not None and rank not in target.ranks:
        raise Unsupported(f"kernel {kernel.name} takes the ranks {', '.join(map(str, target.ranks))}, not {rank}")
    for tensor in tensors:
        if not (tensor.numel() or kernel.takes_empty):
            raise Unsupported(f"kernel {kernel.name} takes no empty tensors")
        # A slice of a dense tensor is handed over as a dense tensor.
        if (layout := layout_of(tensor)) not in (*target.layouts, "contiguous", "offset") or tensor.is_conj():
            raise Unsupported(f"kernel {kernel.name} takes no {layout} tensors on {runtime.language}")
    if kernel.implements:
        try:
            inspect.signature(kernel.launcher).bind(None, *call.args, **call.kwargs)
        except TypeError as error:
            raise Unsupported(f"kernel {kernel.name} does not take these arguments: {error}") from None


def run_kernel(runtime: Runtime, kernel: Kernel, call: Call, context: Context) -> CallOutputs:
    _require_supported(runtime, kernel, call)

    def run(**conditions: Any) -> tuple[CallOutputs, GuardedDevice]:
        return run_once(runtime, kernel, call, context, LaunchConditions(**conditions))

    first, device = run()
    # A texture's reads and writes may flush subnormals, whatever the device says of its arithmetic.
    promise = promise_of(kernel, runtime, call.dtype) | Promise(flushes_subnormals=device.used_textures)
    first = replace(first, promise=promise, language=runtime.language)
    if not kernel.repeat:
        return first
    repoisoned, _ = run(output_byte=OTHER_POISON, band_byte=OTHER_POISON)
    regrouped, other_device = run(usual_group=False)
    repeats = tuple(replace(x, language=runtime.language) for x in (repoisoned, regrouped) if outputs_differ(first, x))
    if not repeats:
        return first
    suspicion: tuple[Reason, str]
    same_groups = device.chosen_groups == other_device.chosen_groups
    if (same_groups and outputs_differ(first, regrouped)) or any(outputs_differ(first, run()[0]) for _ in range(2)):
        suspicion = "race", "its answer changes from one run to the next"
    elif not outputs_differ(first, repoisoned):
        sizes = f"{device.chosen_groups[0]} and {other_device.chosen_groups[0]}"
        suspicion = "race", f"its answer changes with the work-group size, between {sizes}"
    elif outputs_differ(first, run(band_byte=OTHER_POISON)[0]):
        suspicion = "out-of-bounds", "its answer changes with the bytes around its buffers, so it reads them"
    else:
        suspicion = "unwritten", "its answer changes with what its buffers held before it wrote them"
    return replace(first, repeats=repeats, suspicion=suspicion)


def call_launcher(
    runtime: Runtime, kernel: Kernel, call: Call, context: Context, conditions: LaunchConditions
) -> tuple[GuardedDevice, list[DeviceBuffer], dict[str, Any]]:
    """Calls the launcher. Returns its device, its inputs and what it returned, by path."""
    device = GuardedDevice(runtime, kernel, call, conditions)
    inputs: list[DeviceBuffer] = []

    def upload_input(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        inputs.append(device.upload_input(leaf, len(inputs)))
        return inputs[-1]

    args, kwargs = map_leaves(upload_input, (call.args, dict(call.kwargs)))
    args = [*map(_typed, args, kernel.inputs), *args[len(kernel.inputs) :]]
    kwargs = {key: _typed(value, kernel.keywords.get(key)) for key, value in kwargs.items()}
    with context():
        return device, inputs, outputs_by_path(kernel.launcher(device, *args, **kwargs))


def run_once(
    runtime: Runtime, kernel: Kernel, call: Call, context: Context, conditions: LaunchConditions
) -> tuple[CallOutputs, GuardedDevice]:
    device, inputs, by_path = call_launcher(runtime, kernel, call, context, conditions)
    returned = list(by_path.values())
    if not device.launches:
        raise Bypassed(f"kernel {kernel.name} launched nothing")
    device.check()
    try:
        outputs = as_tensors([x.fetch() if isinstance(x, (DeviceBuffer, DeviceTexture)) else x for x in returned])
    except TypeError as error:
        raise Fault("raised", f"the launcher of kernel {kernel.name} must return buffers, but {error}") from None
    # A launcher that returns its input works in place, though its reference need not. An operator may not.
    places = {(x.storage, x.offset) for x in returned if isinstance(x, DeviceBuffer) and not kernel.implements}
    reused = frozenset(n for n, buffer in enumerate(inputs) if (buffer.storage, buffer.offset) in places)
    return CallOutputs(outputs, [buffer.fetch() for buffer in inputs], named_paths(by_path), reused=reused), device


def named_paths(by_path: dict[str, Any]) -> tuple[str, ...]:
    """The paths, if the outputs have names. A launcher need not nest its buffers as the reference does."""
    return () if all(map(_POSITIONS.fullmatch, by_path)) else tuple(by_path)


def _typed(value: Any, declared: Input | None) -> Any:
    if isinstance(declared, ScalarInput) and isinstance(value, (int, float)):
        return np.dtype(declared.dtype).type(value)
    return value
