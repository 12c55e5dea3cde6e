"""Sees which ATen ops a call dispatches."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from farm.authoring.suite import leaves

_C: Any = torch._C
_COMPOSITE_KEYS = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")


class PassThroughMode(TorchDispatchMode):
    """A dispatch mode that changes nothing."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first use imports torch._dynamo, which takes seconds.
        return False


class OpRecorder(PassThroughMode):
    """Records ops, and follows those that a device leaves to torch into the ones that they call."""

    def __init__(self, device_type: str = "cpu") -> None:
        super().__init__()
        self._device_type = device_type
        self._key = dispatch_key(device_type)
        self._has_fallback = _has_fallback(self._key)
        self._seen: set[Any] = set()
        #: The ops that only the device's catch-all fallback could have served.
        self.fell_back: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._seen.add(func)
        served_by = _kernel_key(func, self._key)
        if served_by in _COMPOSITE_KEYS and not func.is_view and all(map(_is_small, args)):
            with self:
                return func._op_dk(getattr(_C.DispatchKey, served_by), *args, **(kwargs or {}))
        if served_by is None and self._has_fallback and any(map(self._is_on_device, leaves(args))):
            self.fell_back.append(func.name())
        return func(*args, **(kwargs or {}))

    def _is_on_device(self, leaf: Any) -> bool:
        return isinstance(leaf, Tensor) and leaf.device.type == self._device_type

    def names(self) -> tuple[str, ...]:
        return tuple(sorted(map(_name, self._seen)))


def _is_small(argument: Any) -> bool:
    """Some ops loop over a dimension, and following thousands of turns would take seconds."""
    return not isinstance(argument, Tensor) or argument.numel() < 4096


@cache
def dispatch_key(device_type: str) -> str:
    return str(_C._dispatch_key_for_device(device_type))


def _has_fallback(key: str) -> bool:
    # The CPU never has one, and is asked about for every case.
    return key != "CPU" and bool(_C._dispatch_has_backend_fallback(getattr(_C.DispatchKey, key)))


def registered_for(key: str) -> list[str]:
    """The ATen ops that have a kernel for a dispatch key."""
    names = _C._dispatch_get_registrations_for_dispatch_key(key)
    return [name.removeprefix("aten::") for name in names if name.startswith("aten::")]


@cache
def _kernel_key(func: Any, device_key: str) -> str | None:
    """Where the kernel that serves an op on a device is registered."""
    # Only for dense tensors of one device is the choice this simple, and a factory has no tensors at all.
    if func.namespace != "aten" or not any(str(x.type) == "Tensor" for x in func._schema.arguments):
        return device_key
    keys = (device_key, *_COMPOSITE_KEYS, "CompositeImplicitAutograd")
    return next((key for key in keys if _C._dispatch_has_kernel_for_dispatch_key(func.name(), key)), None)


@cache
def body_key(func: Any) -> Any:
    """The dispatch key of the kernel that a custom op runs on the CPU. None for torch's own ops."""
    keys = ("CPU", *_COMPOSITE_KEYS) if func.namespace not in ("aten", "prims") else ()
    found = (key for key in keys if _C._dispatch_has_kernel_for_dispatch_key(func.name(), key))
    return next((getattr(_C.DispatchKey, key) for key in found), None)


@cache
def _name(func: Any) -> str:
    return str(func.name().removeprefix("aten::"))
