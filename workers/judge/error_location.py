"""Says where in a tensor its wrong elements lie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .formats import Array


def describe_location(failing: Array, shape: Sequence[int]) -> str:
    """`failing` is flat, and true for some element."""
    count, places = int(failing.sum()), np.flatnonzero(failing)
    if count >= 0.9 * failing.size:
        return "everywhere"
    if count == 1:
        return "the last element" if places[0] == failing.size - 1 else "one element"
    mask: Array = failing.reshape(shape)
    limits = [
        _along(np.asarray(np.moveaxis(mask, dim, 0).reshape(shape[dim], -1).any(axis=1)), dim, shape, count)
        for dim in range(len(shape))
    ]
    if places[0] >= failing.size - min(64, failing.size // 2) and not any("tail" in x for x in limits):
        return f"the tail: within the last {failing.size - places[0]} elements"
    return " and ".join(filter(None, limits)) or f"scattered over {count / failing.size:.0%} of the elements"


def _along(hit: Array, dim: int, shape: Sequence[int], count: int) -> str:
    places, size = np.flatnonzero(hit), len(hit)
    first, last = int(places[0]), int(places[-1])
    # So few elements could have missed the other places by chance.
    if len(places) == size or (len(places) / size) ** count > 0.01:
        return ""
    name = "channel" if dim == 1 and len(shape) > 2 else "index"
    if len(places) == 1 and (last < size - 1 or dim < len(shape) - 1):
        return f"only {name} {first} of dimension {dim}"
    if last - first + 1 == len(places):
        if last == size - 1:
            tail = "the tail: " * (dim == len(shape) - 1 and first >= size / 2)
            return f"{tail}the last {len(places)} of {size} along dimension {dim}"
        return f"{name} {first} to {last} of {size} along dimension {dim}"
    steps = set(np.diff(places).tolist())
    if len(steps) == 1 and len(places) > 2:
        return f"one {name} in {steps.pop()} along dimension {dim}, from {first}"
    whole_slices = count >= 0.9 * len(places) * np.prod(shape) / size and len(shape) > 1
    return f"{len(places)} whole slices of the {size} along dimension {dim}" if whole_slices else ""
