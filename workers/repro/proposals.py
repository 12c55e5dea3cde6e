"""Lists the edits that are worth trying on a failing call."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from farm import Call
from farm.model import Verdict

from ..process.messages import Edit
from ..tensors import dense
from .edits import changeable

# A dimension up to this size is short enough to shrink one element at a time.
_SHORT = 64


def proposals(call: Call, verdict: Verdict) -> Iterator[Edit]:
    """The edits that would shrink the call most come first."""
    tensors = list(call.tensors())
    worst = verdict.worst.index if verdict.worst else ()
    if call.out is not None or call.in_place:
        yield ("functional",)
    if call.backward and len(call.backward.inputs) > 1:
        yield from (("differentiated", number) for number in call.backward.inputs)
    yield from program_proposals(call, verdict)
    if call.traits.pointwise and worst:
        yield ("uniform_at", worst)
    yield from (("plain", number) for number in range(-1, len(tensors)))
    if call.program:
        yield from (("program", edit) for edit in call.program.resizings(call))
    elif call.resized:
        for name, size in call.sizes.items():
            smaller = dict.fromkeys([1, 2, size // 2, *_towards_a_threshold(size), size - 1])
            yield from (("sized", name, x) for x in smaller if 0 < x < size)
    elif not (call.traits.reads_storage or call.invalid):
        yield from _shape_proposals(call, tensors, worst)
    for key in (
        reversed([*call.kwargs, len(call.args) - 1]) if not (call.kernel or call.invalid or call.program) else ()
    ):
        yield ("omitted", key)
    for number in changeable(call):
        tensor = tensors[number]
        signed = call.traits.pointwise or not tensor.is_floating_point() or bool(dense(tensor).min() < 0)
        ways = [*(["zeros", "ones"] if signed else []), "first", "counting", "periodic", "whole", "rounded", "seeded"]
        yield from (("simpler", number, way) for way in ways)


def program_proposals(call: Call, verdict: Verdict) -> Iterator[Edit]:
    if call.program:
        yield from (
            ("program", edit) for edit in call.program.edits(call, verdict.worst.output if verdict.worst else None)
        )


def _towards_a_threshold(size: int) -> list[int]:
    """Sizes to try if half the size passes. Most bugs begin at a power of two. Ever smaller cuts find the others."""
    power = 1 << max(size - 1, 1).bit_length() - 1
    cuts = (size >> bits for bits in range(4, size.bit_length() - 2, 2))
    return [*([power, power + 1] if size > _SHORT else []), size * 3 // 4, *(size - cut for cut in cuts)]


def _shape_proposals(call: Call, tensors: Sequence[Tensor], worst: Sequence[int]) -> Iterator[Edit]:
    shapes = {n: x.shape for n, x in enumerate(tensors) if x.layout == torch.strided}
    places = [(n, dim) for n, shape in shapes.items() for dim in range(len(shape))]
    # A vector built-in takes whole vectors.
    step = call.sizes.get("width", 1)
    seen = set()
    for number, dim in sorted(places, key=lambda place: -shapes[place[0]][place[1]]):
        size, back = shapes[number][dim], dim - len(shapes[number])
        alike = [(n, d) for n, d in places if shapes[n][d] == size]
        aligned = [(n, d) for n, d in alike if d - len(shapes[n]) == back]
        others = [place for place in alike if place[0] != number]
        vectors = [(n, d) for n, d in others if len(shapes[n]) == 1]
        sets = [aligned, [(n, d) for n, d in alike if d == dim], [(number, dim), *vectors], alike, [(number, dim)]]
        for members in (tuple(sorted(x)) for x in (*sets, *([(number, dim), x] for x in others[:3]))):
            # If only this tensor had size 1, meta would accept it by broadcasting, and the CPU would read past it.
            shortest = 1 if number == 0 or len(members) > 1 or call.traits.pointwise else 2
            if members in seen or (call.traits.matrices and back >= -2 and len(members) < 2):
                continue
            seen.add(members)
            if size == 1 and not call.builtin and len({n for n, _ in members}) == len(members):
                yield ("dropped", members)
            at = worst[back] // step * step if len(worst) >= -back and worst[back] < size else 0
            half = size // 2 // step * step
            ranges = [
                (at, at + shortest * step),
                (0, 2 * step),
                (0, half),
                (half, size),
                *((0, x // step * step) for x in _towards_a_threshold(size)),
                (0, size - step),
                (step, size),
            ]
            for start, stop in dict.fromkeys(ranges):
                if shortest <= stop - start < size and stop <= size:
                    yield from (("narrowed", members, start, stop, follow) for follow in (False, True))
