"""A backend, as an ordinary pytest test meets it: a name, a torch device and a context."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from farm import Unsupported

from .backends.base import Backend
from .backends.cpu import Cpu
from .backends.meta import Meta
from .backends.onednn import OneDnn
from .backends.torch_device import TorchDevice
from .outcome import Context
from .torch_settings import native_and_ieee

# Importing OpInfo freezes the public switches in torch.backends.
_C: Any = torch._C


class BackendFixture:
    def __init__(self, backend: Backend, context: Context) -> None:
        self._backend = backend
        self._context = context
        self.name = backend.assignment.backend.name

    def device(self) -> str:
        if isinstance(self._backend, TorchDevice):
            return str(self._backend.device)
        if isinstance(self._backend, (Cpu, Meta)):
            return "meta" if isinstance(self._backend, Meta) else "cpu"
        raise Unsupported(f"backend {self.name} has no torch device")

    def seed(self, test: str) -> None:
        seed = zlib.crc32(f"{test} {self._backend.assignment.seed}".encode(errors="replace"))
        torch.default_generator.manual_seed(seed)
        self._backend.seed(seed)

    @contextlib.contextmanager
    def around(self) -> Iterator[None]:
        with native_and_ieee():
            _C._set_mkldnn_enabled(isinstance(self._backend, OneDnn))
            with self._context():
                yield
                # Waiting here blames an asynchronous error on the test that caused it.
                if isinstance(self._backend, TorchDevice) and hasattr(self._backend.module, "synchronize"):
                    self._backend.module.synchronize()

    def check_health(self) -> None:
        self._backend.check_health()
