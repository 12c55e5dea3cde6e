"""Draws steps that only say where each element comes from, one after another along one dimension.

A compiler composes them into one index expression, and must simplify that correctly. For example, element `i` of
`x.roll(1, 0)[::2]` is `x[(2 * i - 1) % n]`. Maps along different dimensions would not meet in one expression.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import torch

from .builder import Builder, literal
from .trial import Rejected

# The time to simplify a symbolic index grows steeply with the number of maps in it.
_DEPTH = 3
_TRIES = 2
#: One operator for each way in which an output's index `i` can turn into an input's.
_MAPS = {
    "flatten": "{x}.flatten()",  # i // n, i % n
    "unflatten": "{x}.unflatten({dim}, {parts})",  # i * k + j
    "transpose": "{x}.transpose(0, -1)",  # j, i
    "slice": "{x}[{subscript}]",  # a + i * k
    "flip": "{x}.flip({dim})",  # n - 1 - i
    "repeat": "{x}.repeat{repeats}",  # i % n
    "repeat_interleave": "{x}.repeat_interleave({k}{optional_dim})",  # i // k
    "roll": "{x}.roll({shift}{optional_dim})",  # (i - k) % n
    "constant_pad_nd": "torch.constant_pad_nd({x}, {padding}, 1)",  # i - k, if inside
}


def chain(builder: Builder, x: str) -> None:
    if builder.plan.sizes_vary and any(step.op in _MAPS for step in builder.steps[-_DEPTH:]):
        raise Rejected("its indices are complex enough")
    dim = _any_dim(builder)
    for _ in range(builder.rng.randint(2, _DEPTH if builder.plan.sizes_vary else _DEPTH + 1)):
        x = next(_maps_of(builder, x, dim))


def tree(builder: Builder, root: str) -> None:
    """Each leaf of the tree is another chain, at less than the cost of another program."""
    level, dim, branches = [root], _any_dim(builder), 1 if builder.plan.has_several_graphs else 2
    for _ in range(_DEPTH):
        level = [child for x in level for child in islice(_maps_of(builder, x, dim), branches)]


def _any_dim(builder: Builder) -> int:
    """Mostly the last, which is the one that compilers vectorise."""
    return builder.rng.choice([-1, -1, 0])


def _maps_of(builder: Builder, x: str, dim: int) -> Iterator[str]:
    """Adds a step for each value that is taken: another of the maps that fit `x`, in a random order."""
    for op in builder.rng.sample(list(_MAPS), len(_MAPS)):
        if builder.attempt(partial(_draw, builder, op, x, dim), _TRIES):
            yield builder.current
    raise Rejected("no other index map fits the value")


def _draw(builder: Builder, op: str, x: str, dim: int) -> None:
    pick, others = builder.rng.choice, builder[x].dim() - 1
    k, part = pick([2, 2, 3]), pick(["::{k}", "1::{k}", "1:", ":-1", "{k}:"])
    repeats, padding = [1] * max(others + 1, 1), (pick([0, 1, k]), pick([-1, 0, 1, k]))
    repeats[dim] = k
    text = _MAPS[op].format(
        x=x,
        dim=dim,
        # Without it, these operators work on the flattened tensor.
        optional_dim=pick([f", {dim}", ""]),
        k=k,
        shift=pick([1, -1, k]),
        parts=pick([(k, -1), (-1, k)]),
        subscript=("..., " if dim else "") + part.format(k=k),
        repeats=literal(tuple(repeats)),
        padding=padding if dim else (0, 0) * others + padding,
    )
    result = builder.emit(op, text, "moves")
    if builder[result].numel() < 2 or torch.equal(builder[result].squeeze(), builder[x].squeeze()):
        raise Rejected("it leaves the index as it was, or nothing of it")
