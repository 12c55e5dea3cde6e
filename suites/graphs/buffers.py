"""The input tensors of a program: how each is described, and how its values are drawn."""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..generate.layouts import with_layout
from .graph import Shape

# Values on a grid have this step, so that most sums and products of them are exact.
_GRID = 1 / 8


@dataclass(frozen=True)
class Buffer:
    shape: Shape
    dtype: str
    #: Floats lie between these. Integers may equal `low`, and stay below `high`.
    low: float
    high: float
    layout: str = "contiguous"
    #: Whether floats are multiples of an eighth, and whether integers must all differ.
    grid: bool = False
    unique: bool = False

    def draw(self, name: str, seed: object) -> Tensor:
        """The same bits on every machine. Neighbours differ, so that a misplaced element shows."""
        rng, count = np.random.default_rng(zlib.crc32(f"{name} {self.shape} {seed}".encode())), math.prod(self.shape)
        dtype = getattr(torch, self.dtype)
        if dtype.is_floating_point and not self.grid:
            values: Any = self.low + rng.random(count) * (self.high - self.low)
        else:
            step = _GRID if dtype.is_floating_point else 1
            choices = max(math.ceil(self.high / step) - math.ceil(self.low / step), 1)
            if self.unique and count > choices:
                raise ValueError(f"{count} indices below {self.high} cannot all differ")
            # No value comes again before all have come.
            picks = rng.permutation(count) % choices if count > choices else rng.choice(choices, count, replace=False)
            values = (math.ceil(self.low / step) + picks) * step
        tensor = torch.from_numpy(values).to(dtype).view(self.shape).clone()
        return tensor if self.layout == "contiguous" else with_layout(tensor, self.layout)
