"""The edits that make a call smaller or simpler. Each returns the new call, or None if it would change nothing."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import torch
from torch import Tensor

from farm import Call, Unjudgeable, layout_of
from farm.authoring.suite import leaves, map_leaves, tensor_keys

from ..judge import reference
from ..process.messages import Edit
from ..tensors import DeviceMover, InputCopier, bits_differ, dense, map_arguments
from .literals import MIN_PERIODIC_ELEMENTS, PERIOD, seeded

Place = tuple[int, int]
# Short tensors get values that are easy to read. Long ones get values that a script can draw from a seed.
_MAX_RETYPED_ELEMENTS, _MIN_SEEDED_ELEMENTS = 256, 64


def apply_edit(call: Call, edit: Edit) -> Call:
    """Raises Unjudgeable if the edit changes nothing, or makes a call that is not valid."""
    changed = _EDITS[edit[0]](call, *edit[1:])
    if changed is None:
        raise Unjudgeable("the edit changes nothing")
    if changed.program and edit[0] != "program":
        # Other values or strides may leave it without a single right answer.
        return changed.program.edited(changed, ())
    reshapes = edit[0] in ("narrowed", "dropped", "omitted")
    if reshapes and _meta_outputs(call) is not None and _meta_outputs(changed) is None:
        # Some CPU kernels do not check shapes, and would read out of bounds.
        raise Unjudgeable("the edit makes the call invalid")
    return _with_fitting_targets(changed)


def _meta_outputs(call: Call) -> list[Any] | None:
    with contextlib.suppress(Exception):
        args, kwargs = map_leaves(DeviceMover(call, torch.device("meta")), (call.args, dict(call.kwargs)))
        return list(leaves([reference.as_functional(call).function(*args, **kwargs)]))
    return None


def changeable(call: Call) -> list[int]:
    """The positions of the tensors whose values an edit may change."""
    pairs = enumerate(zip(tensor_keys(call.args, call.kwargs), call.tensors(), strict=True))
    free = (n for n, (key, x) in pairs if key not in call.traits.fixed and x.layout == torch.strided and x.numel())
    return [] if call.traits.matrices or call.traits.reads_storage or call.invalid == "contents" else list(free)


def _with_tensors(call: Call, change: Callable[[int, Tensor], Tensor]) -> Call | None:
    """Applies `change` to each tensor. A tensor that is passed twice stays one tensor."""
    numbers, made = count(), dict[int, Tensor]()

    def remake(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        number = next(numbers)
        return made[id(leaf)] if id(leaf) in made else made.setdefault(id(leaf), change(number, leaf))

    changed = map_arguments(remake, call)
    if all(made[id(x)] is x for x in call.tensors()):
        return None
    return replace(changed, out=made.get(id(call.out), call.out))


def _compacted(view: Tensor, original: Tensor) -> Tensor:
    """A slice of `original`, in the same kind of layout. If `original` has no gaps, the result has none."""
    if layout_of(original) in ("stepped", "broadcast") or view.is_conj():
        return view
    strides = torch.empty_like(view, memory_format=torch.preserve_format).stride()
    room = torch.zeros(int(original.storage_offset()) + view.numel(), dtype=view.dtype)
    return room.as_strided(view.shape, strides, original.storage_offset()).copy_(view)


def _narrowed(call: Call, members: Sequence[Place], start: int, stop: int, follow: bool) -> Call | None:
    """Cuts the dimensions in `members` to a range. With `follow`, integer arguments of the same size change too."""
    size = list(call.tensors())[members[0][0]].shape[members[0][1]]

    def narrow(number: int, tensor: Tensor) -> Tensor:
        view = tensor
        for dim in (dim for n, dim in members if n == number):
            view = view.narrow(dim, start, stop - start)
        return tensor if view is tensor else _compacted(view, tensor)

    changed = _with_tensors(call, narrow)
    if changed is None or not follow:
        return changed
    if not any(type(x) is int and x == size for x in leaves((call.args, call.kwargs))):
        return None
    return map_arguments(lambda x: stop - start if type(x) is int and x == size else x, changed)


def _dropped(call: Call, members: Sequence[Place]) -> Call | None:
    dims = dict(members)
    return _with_tensors(call, lambda n, x: x.squeeze(dims[n]) if n in dims else x)


def _plain(call: Call, number: int) -> Call | None:
    """Makes a tensor contiguous. The number -1 stands for `out=`, and for the gradients of the outputs."""

    def plain(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        # A contiguous tensor may still have any stride along a dimension of size 1, which a script would spell out.
        row_major = torch.empty(leaf.shape, device="meta").stride()
        is_plain = layout_of(leaf) == "contiguous" and not leaf.is_conj() and leaf.stride() == row_major
        return leaf if is_plain else dense(leaf).clone(memory_format=torch.contiguous_format)

    if number >= 0:
        return None if call.traits.reads_storage else _with_tensors(call, lambda n, x: plain(x) if n == number else x)
    targets = (call.out, call.backward and call.backward.cotangents)
    if all(plain(x) is x for x in leaves(targets)):
        return None
    out, cotangents = map_leaves(plain, targets)
    return replace(call, out=out, backward=call.backward and replace(call.backward, cotangents=cotangents))


def _refilled(tensor: Tensor, values: Tensor) -> Tensor:
    """The same layout with other values. It is `tensor` itself if nothing changes."""
    values = values.to(tensor.dtype).expand(tensor.shape)
    if not bits_differ(tensor, values) or tensor.is_conj():
        return tensor
    copy: Tensor = InputCopier(torch.clone)(tensor)
    own = tuple(slice(None) if stride else slice(0, 1) for stride in copy.stride())
    copy[own].copy_(values[own])
    return copy if bits_differ(tensor, copy) else tensor


def _uniform_at(call: Call, index: Sequence[int]) -> Call | None:
    def uniform(number: int, tensor: Tensor) -> Tensor:
        if number not in changeable(call) or tensor.dim() > len(index):
            return tensor
        own = zip(index[len(index) - tensor.dim() :], tensor.shape, strict=True)
        return _refilled(tensor, tensor[tuple(min(at, size - 1) for at, size in own)])

    return _with_tensors(call, uniform)


def _simpler(call: Call, number: int, way: str) -> Call | None:
    """Gives a tensor values that are shorter to write."""
    tensor = list(call.tensors())[number]
    flat = dense(tensor).flatten()
    real = flat.is_floating_point()
    positions = torch.arange(len(flat))
    ways: dict[str, Callable[[], Tensor]] = {
        "zeros": lambda: torch.zeros_like(flat),
        "ones": lambda: torch.ones_like(flat),
        "first": lambda: flat[positions * 0],
        "counting": lambda: positions if real and flat.min() < 0 and len(flat) <= _MAX_RETYPED_ELEMENTS else flat,
        "periodic": lambda: flat[positions % PERIOD] if len(flat) >= MIN_PERIODIC_ELEMENTS else flat,
        "whole": lambda: flat.round() if real and (flat.min() < 0 or flat.min() >= 1) else flat,
        "rounded": lambda: (
            torch.tensor([float(f"{x:.2g}") for x in flat.tolist()], dtype=torch.float64)
            if real and len(flat) <= _MAX_RETYPED_ELEMENTS
            else flat
        ),
        "seeded": lambda: seeded(flat) if real and len(flat) > _MIN_SEEDED_ELEMENTS else flat,
    }
    # An edit may only move towards the front of the list. Otherwise two edits could undo each other for ever.
    models = {"zeros": ways["zeros"](), "ones": ways["ones"](), "first": ways["first"](), "counting": positions}
    already = next((name for name, model in models.items() if not bits_differ(flat, model.to(flat.dtype))), None)
    rounds_a_constant = already == "first" and way in ("whole", "rounded")
    if already and list(ways).index(way) >= list(ways).index(already) and not rounds_a_constant:
        return None
    if way == "seeded" and len(flat.unique()) <= 2 * PERIOD + 1:
        return None
    return _with_tensors(call, lambda n, x: _refilled(x, ways[way]().reshape(x.shape)) if n == number else x)


def _omitted(call: Call, key: int | str) -> Call | None:
    if call.backward and key in tensor_keys(call.args, call.kwargs):
        return None
    if isinstance(key, str):
        return None if key == "device" else replace(call, kwargs={k: x for k, x in call.kwargs.items() if k != key})
    return replace(call, args=call.args[:key]) if key > 0 else None


def _with_fitting_targets(call: Call) -> Call:
    """Cuts `out=` and the outputs' gradients down to the shapes that the outputs have now."""
    if call.backward is None and (call.out is None or any(call.out is x for x in call.tensors())):
        return call
    forward = replace(reference.as_functional(call), backward=None)
    models = _meta_outputs(forward) or reference.run_reference(forward)[0].outputs

    def fitted(target: Tensor | None, model: Any) -> Tensor | None:
        if target is None or target.shape == model.shape:
            return target
        view = target
        while view.dim() > model.dim():
            view = view.select(min(range(view.dim()), key=lambda dim: view.shape[dim]), 0)
        if view.dim() < model.dim() or any(a < b for a, b in zip(view.shape, model.shape, strict=True)):
            if layout_of(target) != "contiguous" or math.prod(model.shape) > target.numel():
                raise Unjudgeable("the outputs no longer fit")
            return target.flatten()[: math.prod(model.shape)].reshape(model.shape).clone()
        return _compacted(view[tuple(map(slice, model.shape))], target)

    targets = call.backward.cotangents if call.backward else list(leaves([call.out]))
    made = tuple(fitted(*pair) for pair in zip(targets, models, strict=True))
    if call.backward:
        return replace(call, backward=replace(call.backward, cotangents=made))
    outs = tuple(x for x in made if x is not None)
    return replace(call, out=outs if isinstance(call.out, tuple) else outs[0])


_EDITS: dict[str, Callable[..., Call | None]] = {
    "functional": lambda call: replace(call, out=None) if not call.in_place and call.reference is None else None,
    "differentiated": lambda call, number: replace(call, backward=replace(call.backward, inputs=(number,))),
    "program": lambda call, edit: call.program.edited(call, edit),
    "uniform_at": _uniform_at,
    "plain": _plain,
    "sized": lambda call, name, size: call.resized({**call.sizes, name: size}),
    "narrowed": _narrowed,
    "dropped": _dropped,
    "omitted": _omitted,
    "simpler": _simpler,
}
