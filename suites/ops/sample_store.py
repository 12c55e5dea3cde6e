"""Keeps a group's samples on the host, because one executor lists them and others run them."""

import base64
import contextlib
import ctypes
import io
import pickle
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, UntypedStorage

from .opinfo import Sample

# Samples with more memory than this are few and large. Making those costs little more than reading them.
_MAX_BYTES = 1 << 20


class Lines(Protocol):
    """The cache that an executor offers."""

    def get(self, topic: str, key: str) -> bytes | None: ...

    def put(self, topic: str, key: str, line: Callable[[], bytes | None]) -> None: ...


class SampleStore:
    lines: Lines | None = None

    def samples(self, key: str, make: Callable[[], dict[str, Sample]]) -> dict[str, Sample]:
        """What `make` returns, with the same bits, strides and sharing of memory."""
        if self.lines is None:
            return make()
        if line := self.lines.get(key, key):
            stored: dict[str, Sample] = pickle.loads(base64.b64decode(line))
            return stored
        made = make()
        self.lines.put(key, key, lambda: _line_of(made))
        return made


def _line_of(samples: dict[str, Sample]) -> bytes | None:
    """None if they are too large, or hold something that cannot be stored, such as a lambda."""
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        _Pickler(file := io.BytesIO()).dump(samples)
        return base64.b64encode(file.getvalue())
    return None


class _Pickler(pickle.Pickler):
    """torch's own pickles take longer to read than a sample takes to make, and they copy a shared storage."""

    _bytes = 0

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, UntypedStorage):
            self._bytes += value.nbytes()
            if self._bytes > _MAX_BYTES:
                raise pickle.PicklingError("the samples are too large")
            return _storage, (ctypes.string_at(value.data_ptr(), value.nbytes()),)
        if not isinstance(value, Tensor):
            return NotImplemented
        is_plain = type(value) is Tensor and value.is_cpu and value.layout == torch.strided
        if not is_plain or value.is_conj() or value.is_neg() or value.requires_grad:
            raise pickle.PicklingError("a tensor is more than its memory and strides")
        return _tensor, (
            value.dtype,
            value.untyped_storage(),
            value.storage_offset(),
            tuple(value.shape),
            value.stride(),
        )


def _storage(contents: bytes) -> UntypedStorage:
    storage = UntypedStorage(len(contents))
    ctypes.memmove(storage.data_ptr(), contents, len(contents))
    return storage


def _tensor(dtype: torch.dtype, storage: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    return torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)
