"""Copies a call's arguments with their strides and aliasing, and reads the bits of tensors."""

import ctypes
import hashlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farm import Call, layout_of
from farm.authoring import Fault, leaves, map_leaves
from farm.model.dtypes import normalize_dtype

from .torch_internals import is_zero_tensor, negative_view

#: The poison of a repeated run. It differs from POISON, which could be the right answer of an integer op.
OTHER_POISON = 0xA5
#: On these devices a pointer is an address, and a slice of a storage is plain pointer arithmetic.
ADDRESSABLE_DEVICES = ("cpu", "cuda")
# Large tensors are read in pieces of this many bytes, which stay in the processor's cache.
_PIECE = 1 << 16
# How much a description of inputs shows: arguments, items of a list, elements of a tensor, and characters of the rest.
_ARGUMENTS_SHOWN, _ITEMS_SHOWN, _ELEMENTS_SHOWN, _CHARACTERS_SHOWN = 24, 4, 6, 120


def as_tensors(returned: Any) -> list[Tensor | None]:
    """What a function returned, flat, with its Python numbers as tensors."""
    flat: list[Tensor | None] = []
    for leaf in [returned] if isinstance(returned, Tensor) else leaves([returned]):
        if isinstance(leaf, Tensor):
            flat.append(leaf.detach() if leaf.requires_grad else leaf)
        elif isinstance(leaf, (float, complex)):
            flat.append(torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else torch.cdouble))
        elif isinstance(leaf, int):
            flat.append(torch.tensor(leaf, dtype=torch.uint64 if leaf >= 2**63 else None))
        elif isinstance(leaf, (np.ndarray, np.generic)):
            flat.append(torch.from_numpy(np.array(leaf)))
        elif leaf is None:
            flat.append(None)
        else:
            raise TypeError(f"it returned a {type(leaf).__name__}, which is neither a tensor nor a number")
    return flat


def map_arguments(change: Callable[[Any], Any], call: Call) -> Call:
    """The call with `change` applied to each item of its arguments."""
    return replace(call, args=map_leaves(change, call.args), kwargs=map_leaves(change, dict(call.kwargs)))


def dense(tensor: Tensor) -> Tensor:
    """The same values in plain row-major memory. It may be `tensor` itself."""
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if is_zero_tensor(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor.contiguous()


def bits(tensor: Tensor) -> bytes:
    """The bytes of a CPU tensor's elements, in row-major order."""
    tensor = dense(tensor)
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes) if tensor.numel() else b""


def pieces(tensor: Tensor) -> Iterator[bytes]:
    tensor = dense(tensor)
    address, size = tensor.data_ptr(), tensor.nbytes
    for start in range(0, size, _PIECE):
        yield ctypes.string_at(address + start, min(_PIECE, size - start))


def bits_differ(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape:
        return True
    if one.numel() <= _PIECE // 8:
        return bits(one) != bits(other)
    return any(ours != theirs for ours, theirs in zip_longest(pieces(one), pieces(other)))


def digest(call: Call) -> int:
    """Identifies a call's inputs, as a signed 64-bit number."""
    outline: list[Any] = []
    for leaf in leaves((*call.args, *call.kwargs.values())):
        if leaf is None or isinstance(leaf, (int, float, complex, str, slice, torch.dtype)):
            outline.append(leaf)
        elif isinstance(leaf, Tensor):
            # The digest only has to catch accidents, so a fast checksum is enough for the elements.
            checksum = 0
            for piece in pieces(leaf):
                checksum = zlib.crc32(piece, checksum)
            outline.append((checksum, leaf.dtype, *leaf.shape))
    state = hashlib.sha256(repr(outline).encode())
    return int.from_bytes(state.digest()[:8], "big", signed=True)


def describe_inputs(call: Call) -> list[str]:
    """A line for each argument."""

    def describe(value: Any) -> str:
        if not isinstance(value, Tensor):
            if isinstance(value, (list, tuple)) and any(isinstance(x, Tensor) for x in value):
                return (
                    f"[{'; '.join(map(describe, value[:_ITEMS_SHOWN]))}{'; ...' if len(value) > _ITEMS_SHOWN else ''}]"
                )
            return repr(value)[:_CHARACTERS_SHOWN]
        text = f"{normalize_dtype(value.dtype)}{list(value.shape)}"
        if value.layout == torch.strided and layout_of(value) != "contiguous":
            text += f" with strides {list(value.stride())} and offset {value.storage_offset()}"
        first = dense(value).flatten()[:_ELEMENTS_SHOWN].tolist()
        shown = ", ".join(f"{x:.7g}" if isinstance(x, (float, complex)) else str(x) for x in first)
        return f"{text} = {shown}{', ...' if value.numel() > len(first) else ''}" if first else text

    lines = [f"{key}: {describe(value)}" for key, value in (*enumerate(call.args), *call.kwargs.items())][
        :_ARGUMENTS_SHOWN
    ]
    return lines if call.out is None else [*lines, f"out: {describe(call.out).partition(' = ')[0]}"]


def synchronize(device: torch.device) -> None:
    """Waits for all work on the device. An out-of-tree device that has no such function has no work to wait for."""
    if wait := getattr(getattr(torch, device.type, None), "synchronize", None):
        wait()


def storage_of(tensor: Tensor) -> Tensor:
    """Every element of a tensor's storage."""
    if tensor.is_conj():
        tensor = tensor.conj()
    if tensor.is_neg():
        tensor = negative_view(tensor)
    if tensor.is_contiguous() and 0 < tensor.nbytes == tensor.untyped_storage().nbytes():
        return tensor
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


class InputCopier:
    """Private copies of a call's arguments, with the same strides, offsets and sharing of storage.

    `convert` copies one contiguous tensor: to a device, to a wider dtype, or just to new memory.
    """

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        self._convert = convert
        self._made: dict[int, Tensor] = {}
        # For each storage: the original, its copy, and the original tensors that look into it.
        self._storages: dict[tuple[int, torch.dtype], tuple[Tensor, Tensor, list[Tensor]]] = {}

    def __call__(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if id(leaf) not in self._made:
            self._made[id(leaf)] = self._copy(leaf) if leaf.layout == torch.strided else self._convert(leaf)
        return self._made[id(leaf)]

    def _copy(self, leaf: Tensor) -> Tensor:
        storage = storage_of(leaf)
        key = (storage.data_ptr() or id(leaf), leaf.dtype)
        first = key not in self._storages
        if first:
            self._storages[key] = (storage, self._convert(storage), [])
        _, copy, views = self._storages[key]
        views.append(leaf)
        if first and storage is leaf:
            return copy
        view = copy.as_strided(leaf.shape, leaf.stride(), leaf.storage_offset())
        view = view.conj() if leaf.is_conj() else view
        return negative_view(view) if leaf.is_neg() else view

    def check_gaps(self) -> None:
        """Raises a Fault if storage that belongs to no argument's elements has changed."""
        for original, copy, views in self._storages.values():
            if any(view is original for view in views) or not bits_differ(
                original, now := copy.cpu().to(original.dtype)
            ):
                continue
            covered = torch.zeros(original.numel(), dtype=torch.bool)
            for view in views:
                covered.as_strided(view.shape, view.stride(), view.storage_offset()).fill_(True)
            if bits_differ(original.flatten()[~covered], now.flatten()[~covered]):
                raise Fault("out-of-bounds", "it wrote between the elements of a strided argument")


class DeviceMover(InputCopier):
    """Copies a call's arguments to a device, except those that must stay on the host."""

    def __init__(self, call: Call, device: torch.device, then: Callable[[Tensor], Tensor] = lambda x: x) -> None:
        """`then` is applied to each storage once it is on the device."""
        super().__init__(lambda tensor: then(tensor.to(device, copy=True)))
        self._device = device
        self._names_device = "device" in call.kwargs
        self._on_host = {id(call.args[n]) for n in call.traits.host_arguments if n < len(call.args)}

    def __call__(self, leaf: Any) -> Any:
        if self._names_device and isinstance(leaf, (str, torch.device)) and str(leaf) == "cpu":
            return self._device
        return leaf.clone() if isinstance(leaf, Tensor) and id(leaf) in self._on_host else super().__call__(leaf)
