"""Describes a tensor from a model's run by a few numbers, and draws tensors that are like it.

Floats keep their scale, their range, and their shares of zeros and of masked scores. Integers keep what makes them
valid as indices, targets or offsets: their range, their order, and whether they repeat.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..generate.values import Array

Fill = Literal["listed", "floats", "flags", "integers", "distinct", "sorted", "increasing"]

# So few integers are kept as they are.
_MAX_LISTED = 64
# The scale of a larger tensor is measured on about this many elements.
_SAMPLED = 1 << 16
# More digits would show the rounding of the processor that ran the model.
_DIGITS = 2
_MEAN_STEPS = 8


@dataclass(frozen=True)
class TensorRecipe:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    #: Its distance from an aligned address, in elements.
    offset: int
    fill: Fill
    #: The arguments of the function that draws that fill.
    numbers: tuple[Any, ...]

    @staticmethod
    def of(tensor: Tensor) -> TensorRecipe:
        own = tensor.detach().resolve_conj()[tuple(slice(None if x else 1) for x in tensor.stride())]
        name = str(tensor.dtype).removeprefix("torch.")
        return TensorRecipe(tuple(tensor.shape), tensor.stride(), name, offset_of(tensor), *_describe(own))

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def own_shape(self) -> tuple[int, ...]:
        """Its shape before it was broadcast."""
        return tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))

    def draw(self, rng: Generator) -> Tensor:
        """Values for `laid_out`."""
        shape, dtype = self.own_shape, self.torch_dtype
        if self.fill == "listed":
            return torch.tensor(self.numbers, dtype=dtype).view(shape)
        if self.fill == "floats":
            parts = torch.from_numpy(_floats((*shape, 2) if dtype.is_complex else shape, rng, *self.numbers))
            return (torch.view_as_complex(parts) if dtype.is_complex else parts).to(dtype)
        if self.fill == "flags":
            return torch.from_numpy(rng.permutation(math.prod(shape)) < self.numbers[0]).view(shape)
        return torch.from_numpy(_integers(shape, self.fill, rng, *self.numbers)).to(dtype).reshape(shape)

    def laid_out(self, values: Tensor) -> Tensor:
        """The values with these strides. The gaps hold NaN or zeros, which are valid indices."""
        dtype = self.torch_dtype
        if not math.prod(self.shape):
            return torch.empty_strided(self.shape, self.strides, dtype=dtype)
        span = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        room = torch.full((self.offset + span,), math.nan if dtype.is_floating_point else 0, dtype=dtype)
        room.as_strided(self.own_shape, self.strides, self.offset).copy_(values[tuple(map(slice, self.own_shape))])
        return room.as_strided(self.shape, self.strides, self.offset)


def offset_of(tensor: Tensor) -> int:
    """Only the alignment of an offset can choose another kernel, and no vector has more than 64 bytes."""
    return int(tensor.storage_offset()) % (64 // tensor.element_size())


def _describe(tensor: Tensor) -> tuple[Fill, tuple[Any, ...]]:
    is_float = tensor.is_floating_point() or tensor.is_complex()
    if tensor.numel() <= (0 if is_float else _MAX_LISTED):
        return "listed", tuple(tensor.flatten().tolist())
    if is_float:
        flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()
        # The step is odd, so that it meets each column of a matrix whose width is a power of two.
        sample = flat[:: len(flat) // (2 * _SAMPLED) * 2 + 1].double().numpy()
        return "floats", _float_numbers(sample, torch.finfo(flat.dtype).min)
    values = tensor.numpy()
    if tensor.dtype == torch.bool:
        # The number of true elements may decide the shape of another argument.
        return "flags", (int(values.sum()),)
    low, high, flat_values = int(values.min()), int(values.max()), values.ravel()
    if (flat_values[1:] >= flat_values[:-1]).all():
        return "increasing" if (flat_values[1:] > flat_values[:-1]).all() else "sorted", (low, high)
    # One negative number among indices marks what to ignore, as -100 does in targets.
    if low < 0 <= (others := values[values != low]).min():
        return "integers", (int(others.min()), high, low, _rounded(1 - others.size / values.size))
    is_distinct = values.shape[-1] > 1 and np.diff(np.sort(values)).all()
    return "distinct" if is_distinct else "integers", (low, high)


def _float_numbers(sample: Array, lowest: float) -> tuple[float, ...]:
    masked = sample <= lowest / 2
    usual = sample[np.isfinite(sample) & ~masked & (sample != 0)]
    usual = usual if usual.size else np.zeros(1)
    # This is the deviation, for values whose squares may overflow or underflow.
    largest = np.abs(usual).max() or 1.0
    deviation = _rounded((usual / largest).std() * largest) if usual.min() < usual.max() else 0.0
    # The mean of a normalised tensor is only rounding error, so it is measured in steps of the deviation.
    step = deviation / _MEAN_STEPS
    mean = _rounded(round(usual.mean() / step) * step if step else usual[0])
    numbers = (mean, deviation, _rounded(usual.min()), _rounded(usual.max()), _rounded(np.mean(sample == 0)))
    return (*numbers, _rounded(masked.mean()), float(sample[masked][0])) if masked.any() else numbers


def _rounded(number: Any) -> float:
    return float(f"{number:.{_DIGITS}g}")


def _floats(
    shape: tuple[int, ...],
    rng: Generator,
    mean: float,
    deviation: float,
    low: float,
    high: float,
    zeros: float,
    masked: float = 0,
    mask: float = 0,
) -> Array:
    # The difference of two uniform numbers has a variance of 1/6, and the same bits on every processor.
    values = rng.random(math.prod(shape))
    values -= rng.random(values.size)
    values *= deviation * math.sqrt(6)
    values += mean
    values.clip(low, high, out=values)
    if zeros:
        values[rng.random(values.size) < zeros] = 0
    # Models have outliers, which a deviation does not show.
    values[rng.integers(values.size, size=2)] = low, high
    if masked:
        hidden = rng.random(values.size) < masked
        # Each row of scores keeps one, or its softmax would be NaN.
        hidden[:: shape[-1] if shape else 1] = masked == 1
        values[hidden] = mask
    return values.reshape(shape)


def _integers(
    shape: tuple[int, ...], fill: Fill, rng: Generator, low: int, high: int, ignored: int = 0, share: float = 0
) -> Array:
    size = math.prod(shape)
    if fill == "distinct":
        return low + np.stack([rng.choice(high - low + 1, shape[-1], replace=False) for _ in range(size // shape[-1])])
    if fill == "increasing":
        return np.concatenate([[low], low + 1 + np.sort(rng.choice(high - low - 1, size - 2, replace=False)), [high]])
    values = rng.integers(low, high, size, endpoint=True)
    values[:2] = low, high
    return np.sort(values) if fill == "sorted" else np.where(rng.random(size) < share, ignored, values)
