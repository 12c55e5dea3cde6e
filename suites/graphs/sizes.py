"""Finds the shapes that a program's parameters must have if some of its sizes change."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .graph import Shape, Step
from .trial import Trial, rejecting


def follow_sizes(steps: Sequence[Step], trial: Trial, changes: Mapping[int, int]) -> dict[int, int]:
    """Adds the sizes that follow from `changes`. If 5 becomes 3 and a step flattens (5, 5), then 25 becomes 9."""
    sizes, scope = dict(changes), dict[str, Any](torch=torch)
    with rejecting():
        for step in steps:
            for name in (name for name in step.operands if name not in scope):
                value = trial.values[name]
                scope[name] = _like(value, resized(value.shape, sizes)) if isinstance(value, Tensor) else value
            exec(step.text, scope)
            for name in step.results:
                pairs = zip(trial.values[name].shape, scope[name].shape, strict=False)
                sizes = {old: new for old, new in pairs if old != new and old > 1} | sizes
                scope[name] = _like(trial.values[name], scope[name].shape)
    return sizes


def resized(shape: Sequence[int], sizes: Mapping[int, int]) -> Shape:
    return tuple(sizes.get(size, size) for size in shape)


def _like(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=torch.float32 if tensor.is_floating_point() else tensor.dtype, device="meta")
