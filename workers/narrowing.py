"""Judges a device that holds 64-bit dtypes in half the width.

A float64 call becomes the float32 call on its rounded inputs, for the device and for the reference alike. An int64
call stays as it is, because torch needs int64 indices. It is judged if all its integers fit in int32, and the device
may answer in either dtype.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm import Call, Unsupported
from farm.authoring import CallOutputs, leaves, map_leaves
from farm.model.dtypes import NARROWED, normalize_dtype

from .invoke import aligned
from .judge.reference import NativeReference
from .tensors import InputCopier, dense, map_arguments

_INT32 = torch.iinfo(torch.int32)


class Narrowing:
    def __init__(self, dtypes: Collection[str]) -> None:
        names = set(map(normalize_dtype, dtypes))
        self._floats = {getattr(torch, name): getattr(torch, NARROWED[name]) for name in names - {"int64"}}
        self._integers = "int64" in names

    def call(self, call: Call) -> Call:
        """The call that the device is given. Raises Unsupported if narrowing would change what it means."""
        # A raw kernel declares its own dtypes.
        if call.kernel or not (self._floats or self._integers):
            return call
        if call.program and (wide := call.program.dtypes.intersection(map(normalize_dtype, self._floats))):
            raise Unsupported(f"the program computes in {min(wide)}, which the device holds in half the width")
        arguments = list(leaves((call.args, call.kwargs)))
        dtypes = {x.dtype if isinstance(x, Tensor) else x for x in arguments if isinstance(x, (Tensor, torch.dtype))}
        is_narrowed = not dtypes.isdisjoint(self._floats) or (
            self._integers and not dtypes.isdisjoint({torch.int64, torch.int32})
        )
        if call.invalid and len(dtypes) > 1 and is_narrowed:
            raise Unsupported("the call may be invalid for a mix of dtypes that the device does not tell apart")
        if torch.int64 in dtypes:
            self._require_int32(arguments)
        copier = InputCopier(self._narrow)

        def narrow(leaf: Any) -> Any:
            if isinstance(leaf, torch.dtype):
                return self._floats.get(leaf, leaf)
            return copier(leaf) if isinstance(leaf, Tensor) and leaf.dtype in self._floats else leaf

        return replace(
            map_arguments(narrow, call),
            dtype=normalize_dtype(narrow(getattr(torch, call.dtype))),
            out=map_leaves(narrow, call.out),
            backward=call.backward and replace(call.backward, cotangents=map_leaves(narrow, call.backward.cotangents)),
        )

    def outputs(
        self, call: Call, observed: CallOutputs, native: NativeReference
    ) -> tuple[CallOutputs, NativeReference]:
        """The device's outputs and the CPU's, in the same dtypes. Raises Unsupported if the answer needs 64 bits."""
        if call.kernel or call.invalid or not (self._floats or self._integers):
            return observed, native
        if native.returned:
            self._require_int32([*native.returned.outputs, *native.returned.inputs])
            native = replace(
                native, returned=replace(native.returned, outputs=map_leaves(self._narrow, native.returned.outputs))
            )
        return self._like(call, observed, native.returned), native

    def _like(self, call: Call, observed: CallOutputs, native: CallOutputs | None) -> CallOutputs:
        def convert(tensor: Any, model: Tensor | None) -> Any:
            widens = self._integers and tensor is not None and tensor.dtype == torch.int32
            return tensor.long() if widens and (model is None or model.dtype == torch.int64) else self._narrow(tensor)

        observed = aligned(observed, native) if native else observed
        models = dict(enumerate(native.outputs if native else ()))
        return replace(
            observed,
            outputs=[convert(x, models.get(n)) for n, x in enumerate(observed.outputs)],
            inputs=list(map(convert, observed.inputs, call.tensors())),
            repeats=tuple(self._like(call, x, native) for x in observed.repeats),
        )

    def _narrow(self, leaf: Any) -> Any:
        return leaf.to(self._floats.get(leaf.dtype, leaf.dtype)) if isinstance(leaf, Tensor) else leaf

    def _require_int32(self, values: Iterable[Any]) -> None:
        for value in values if self._integers else ():
            has_integers = isinstance(value, Tensor) and value.dtype == torch.int64 and value.numel()
            for number in map(int, dense(value).aminmax()) if has_integers else [value] if type(value) is int else ():
                if not _INT32.min <= number <= _INT32.max:
                    raise Unsupported(f"it needs the integer {number:,}, and the device holds int64 as int32")
