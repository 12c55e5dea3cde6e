"""Draws the later calls of a compiled function. Each has new buffers, and differs from the first in one way."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import torch

from ..generate.layouts import can_have_layout
from .buffers import Buffer
from .builder import Builder
from .graph import Argument
from .sizes import follow_sizes, resized
from .trial import MAX_ELEMENTS, Rejected

_LAYOUTS = ("contiguous", "transposed", "stepped", "offset", "padded", "channels_last", "broadcast")


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call, and the buffers that they come from."""

    arguments: dict[str, Argument]
    buffers: dict[str, Buffer]

    def renamed(self, call: int) -> "Inputs":
        """With buffers that no other call has. A program has far fewer than a thousand names."""
        names = {name: f"x{1000 * call + int(name[1:])}" for name in self.buffers}
        arguments = {key: replace(x, source=names.get(x.source, x.source)) for key, x in self.arguments.items()}
        return Inputs(arguments, {names[name]: buffer for name, buffer in self.buffers.items()})


def other_sizes(builder: Builder, first: Inputs) -> Inputs:
    """Compilers specialise on sizes of 1, on equal sizes, and on the sizes at which their loops change."""
    rng = builder.rng
    present = sorted({size for buffer in first.buffers.values() for size in buffer.shape if size > 1})
    chosen = [size for size in present if builder.chance(0.6)]
    if not chosen:
        raise Rejected("no size changes")
    changes = {
        size: rng.choice([size + 1, size - 1, 2 * size, size + 16, 2 * size + 1, *present[:2]]) for size in chosen
    }
    sizes = follow_sizes(builder.steps, builder.trial, changes)

    def resize(buffer: Buffer) -> Buffer:
        shape, is_index = resized(buffer.shape, sizes), buffer.dtype == "int64" and buffer.low == 0
        if math.prod(shape) > MAX_ELEMENTS:
            raise Rejected("an input is too large")
        layout = buffer.layout if can_have_layout(buffer.layout, shape, getattr(torch, buffer.dtype)) else "contiguous"
        return replace(
            buffer,
            shape=shape,
            layout=layout,
            high=sizes.get(int(buffer.high), buffer.high) if is_index else buffer.high,
        )

    return replace(first, buffers={name: resize(buffer) for name, buffer in first.buffers.items()})


def other_strides(builder: Builder, first: Inputs) -> Inputs:
    def restride(buffer: Buffer) -> Buffer:
        layout = builder.rng.choice(_LAYOUTS)
        is_possible = can_have_layout(layout, buffer.shape, getattr(torch, buffer.dtype)) and not buffer.unique
        return replace(buffer, layout=layout) if is_possible and builder.chance(0.7) else buffer

    return replace(first, buffers={name: restride(buffer) for name, buffer in first.buffers.items()})


def other_scalars(builder: Builder, first: Inputs) -> Inputs:
    def other(number: float) -> float:
        return number + builder.rng.choice(
            [-2, -1, 1, 2, 3] if isinstance(number, int) else [-1, -0.5, 0.25, 0.5, 1, 2, 3]
        )

    changed = {name: Argument(repr(other(x))) for name, x in builder.numbers.items() if name in first.arguments}
    return replace(first, arguments=first.arguments | changed)


def other_aliasing(builder: Builder, first: Inputs) -> Inputs:
    """Two parameters get the same tensor, or windows into one buffer, which may overlap."""
    written = {builder.trial.memory[step.target] for step in builder.steps if step.target}
    pairs = [
        pair
        for pair in combinations((name for name in first.buffers if name not in builder.differentiated), 2)
        if len({(first.buffers[name].dtype, first.buffers[name].high) for name in pair}) == 1
        and not any(first.buffers[name].unique for name in pair)
    ]
    # Aliasing changes an answer only if one of the two is written.
    pairs = [pair for pair in pairs if written.intersection(pair)] or (pairs if builder.chance(0.1) else [])
    if not pairs:
        raise Rejected("no two inputs can alias")
    one, other = builder.rng.sample(builder.rng.choice(pairs), 2)
    ours, theirs = first.buffers[one], first.buffers[other]
    buffers = {name: buffer for name, buffer in first.buffers.items() if name != other}
    if ours.shape == theirs.shape and builder.chance(0.3):
        return Inputs(first.arguments | {other: Argument(one)}, buffers)
    elements = math.prod(ours.shape)
    offset = builder.rng.choice([0, 1, 1, elements // 2, elements - 1, elements])
    flat = replace(ours, shape=(max(elements, offset + math.prod(theirs.shape)),), layout="contiguous")
    windows = {one: Argument(one, ours.shape), other: Argument(one, theirs.shape, offset)}
    return Inputs(first.arguments | windows, buffers | {one: flat})


#: Each way to differ, by its name on the `args` axis, with the most calls in a sequence. torch.compile needs a second
#: size or number to make it symbolic, so only the third call runs that code on a value that it has not seen.
CHANGES: dict[str, tuple[Callable[[Builder, Inputs], Inputs], int]] = {
    "other_sizes": (other_sizes, 3),
    "other_strides": (other_strides, 2),
    "other_scalars": (other_scalars, 4),
    "other_aliasing": (other_aliasing, 3),
}
