"""Device memory between guard bands, and the tensors that view it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farm import Unsupported
from farm.authoring import Fault

from ..guards.bands import band_width
from .runtime import Bytes, Runtime


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[n + 1 :]) for n in range(len(shape)))


class Storage:
    """One allocation. It goes to the device when a kernel first needs it."""

    def __init__(self, runtime: Runtime, content: Bytes, band_byte: int, name: str) -> None:
        if content.size > runtime.limits.buffer_size:
            raise Unsupported(
                f"{name} needs {content.size:,} bytes, and a buffer may have {runtime.limits.buffer_size:,}"
            )
        self._runtime = runtime
        self.name = name
        self.size = content.size
        self._band = band_width(self.size) if runtime.guards else 0
        self._band_byte = band_byte
        self._initial = np.full(max(self.size, 1) + 2 * self._band, band_byte, np.uint8)
        self._initial[self._band : self._band + self.size] = content
        self._now: Bytes | None = self._initial
        self.memory: Any = None
        #: The tensors that were made on it. The bytes between their elements must not change.
        self.tensors: list[DeviceBuffer] = []

    def for_launch(self) -> Any:
        if self.memory is None:
            self.memory = self._runtime.upload(self._initial, self._band, max(self.size, 1))
        self._now = None
        return self.memory

    def _whole(self) -> Bytes:
        if self._now is None:
            self._now = self._runtime.download(self.memory)
        return self._now

    def content(self) -> Bytes:
        return self._whole()[self._band : self._band + self.size]

    def check(self) -> None:
        """Raises if a kernel wrote where no tensor has an element."""
        whole, end = self._whole(), self._band + self.size
        for side, band in (("before the start", whole[: self._band][::-1]), ("past the end", whole[end:])):
            if (touched := np.flatnonzero(band != self._band_byte)).size:
                raise Fault("out-of-bounds", f"it wrote up to {touched[-1] + 1:,} bytes {side} of {self.name}")
        if any(x.size * x.itemsize == self.size and x.strides == row_major(x.shape) for x in self.tensors):
            return
        stray = self.content() != self._initial[self._band : end]
        for tensor in self.tensors if stray.any() else ():
            tensor.elements_of(stray)[...] = False
        if stray.any():
            raise Fault("out-of-bounds", f"it wrote between the elements of {self.name}, at byte {stray.argmax():,}")


class DeviceBuffer:
    def __init__(
        self, storage: Storage, dtype: str, shape: Sequence[int], strides: Sequence[int] | None = None, offset: int = 0
    ) -> None:
        self.storage = storage
        self.dtype = dtype
        self.shape = tuple(map(int, shape))
        self.strides = row_major(self.shape) if strides is None else tuple(map(int, strides))
        self.offset = int(offset)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.itemsize: int = getattr(torch, dtype).itemsize
        steps = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        if self.size and (
            min(*steps, self.offset, 0) < 0 or (self.offset + sum(steps) + 1) * self.itemsize > storage.size
        ):
            raise ValueError(f"a view of shape {self.shape} and strides {self.strides} does not fit in {storage.name}")

    def __repr__(self) -> str:
        return f"Buffer({self.dtype}{list(self.shape)})"

    def view(
        self, shape: Sequence[int], strides: Sequence[int] | None = None, offset: int | None = None
    ) -> DeviceBuffer:
        return DeviceBuffer(self.storage, self.dtype, shape, strides, self.offset if offset is None else offset)

    def elements_of(self, per_byte: Any) -> Any:
        """This tensor's part of an array that has an entry for each byte of the storage."""
        strides = (*(stride * self.itemsize for stride in self.strides), 1)
        start = per_byte[self.offset * self.itemsize :]
        return np.lib.stride_tricks.as_strided(start, (*self.shape, self.itemsize), strides)

    def fetch(self) -> Tensor:
        dtype = getattr(torch, self.dtype)
        if not self.size:
            return torch.empty(self.shape, dtype=dtype)
        content = self.storage.content()
        elements = torch.from_numpy(content[: content.size // self.itemsize * self.itemsize]).view(dtype)
        return elements.as_strided(self.shape, self.strides, self.offset).clone(memory_format=torch.contiguous_format)
