"""Calls a function twice on the same tensors with different values, as a training loop does.

One call alone shows none of these faults: an output that is an argument or a static buffer, an answer that is
remembered, or work that is still under way.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from farm import Call
from farm.authoring import CallOutputs, Context, Fault
from farm.authoring.suite import storage_span

from ..evidence import RETURNS_ARGUMENT, SAME_ANSWER, STALE, STATIC_BUFFER, UNFINISHED
from ..invoke import invoke, outputs_differ
from ..judge.other_values import with_other_values
from ..judge.reference import as_functional
from ..tensors import ADDRESSABLE_DEVICES, DeviceMover, synchronize
from .late_work import other_work_delayed


def check_reuse(call: Call, context: Context, device: torch.device, plain: CallOutputs) -> CallOutputs:
    """`plain`, with a further repeat or a suspicion if the two calls give cause for one."""
    if call.backward or call.in_place or call.out is not None or plain.suspicion:
        return plain
    calls = _TwoCalls(call, context, device)
    if calls.second is None:
        return plain
    if calls.is_late:
        raise Fault("race", UNFINISHED)
    if calls.aliasing:
        of_reference = _TwoCalls(as_functional(call), contextlib.nullcontext, torch.device("cpu")).aliasing
        if evidence := next((x for x in calls.aliasing if x not in of_reference), None):
            return replace(plain, suspicion=("aliased", evidence))
    if outputs_differ(calls.second, plain):
        # An answer that changes from run to run anyway is no sign of memory.
        repeats = (*plain.repeats, calls.second)
        return replace(plain, repeats=repeats, suspicion=None if plain.repeats else ("values", STALE))
    if calls.first and not outputs_differ(replace(calls.first, inputs=[]), replace(plain, inputs=[])):
        return replace(plain, suspicion=("values", SAME_ANSWER))
    return plain


class _TwoCalls:
    """The first call has other values, and the second the call's own. Either is None if it raised."""

    def __init__(self, call: Call, context: Context, device: torch.device) -> None:
        other = with_other_values(call)
        mover = DeviceMover(other, device)
        self.first = self.second = earlier = None
        self.aliasing: list[str] = []
        self.is_late = False
        # If it raises for a reason of its own, the plain run has done so too.
        with contextlib.suppress(Exception):
            earlier = invoke(other, mover, context)
            self.first = _with_tensors(earlier, lambda x: x.cpu().clone())
            if device.type == "cuda":
                # The next output gets this one's memory, which must not hold the right answer from an earlier run.
                invoke(other, mover, context)
                synchronize(device)
        with contextlib.suppress(Exception):
            for changed, own in zip(other.tensors(), call.tensors(), strict=True):
                if changed is not own:
                    mover(changed).copy_(own)
            with other_work_delayed(device):
                later = invoke(other, mover, context)
                at_return = _with_tensors(later, torch.clone)
            self.second = _with_tensors(at_return, Tensor.cpu)
            self.is_late = outputs_differ(self.second, _with_tensors(later, Tensor.cpu))
            self.aliasing = [
                f"{RETURNS_ARGUMENT} {n}" for n, x in enumerate(later.inputs) if overlap([x], later.outputs)
            ]
            if earlier and not self.aliasing and overlap(earlier.outputs, later.outputs):
                self.aliasing = [STATIC_BUFFER]


def _with_tensors(run: CallOutputs, change: Callable[[Tensor], Tensor]) -> CallOutputs:
    return replace(
        run, outputs=[x if x is None else change(x) for x in run.outputs], inputs=list(map(change, run.inputs))
    )


def overlap(some: Sequence[Tensor | None], others: Sequence[Tensor | None]) -> bool:
    def places(tensors: Sequence[Tensor | None]) -> list[tuple[object, range]]:
        return [_place(x) for x in tensors if x is not None and x.layout == torch.strided and x.numel()]

    pairs = product(places(some), places(others))
    return any(space is other and a.start < b.stop and b.start < a.stop for (space, a), (other, b) in pairs)


def _place(tensor: Tensor) -> tuple[object, range]:
    """Its address space, and its bytes there. Where a pointer may be only a handle, each storage is a space."""
    has_address = tensor.device.type in ADDRESSABLE_DEVICES and type(tensor) is Tensor
    start = tensor.data_ptr() if has_address else int(tensor.storage_offset()) * tensor.itemsize
    size = storage_span(tensor.shape, tensor.stride()) * tensor.itemsize
    return None if has_address else tensor.untyped_storage(), range(start, start + size)
