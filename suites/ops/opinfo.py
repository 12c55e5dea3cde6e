"""PyTorch's OpInfo database. It is private to torch, so no other module touches it."""

import contextlib
import copy
import itertools
import random
import sys
import unittest
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from farm.authoring import map_leaves

from .deferred_imports import deferring, hiding
from .portable_rng import PortableRandom

with (
    # The import forbids setting the switches of torch.backends, which a user's test in the same process may do.
    torch.backends.__allow_nonbracketed_mutation(),
    # These parts of SciPy would take a third of its time, and only the references of a few operators call them.
    deferring("scipy.signal", "scipy.stats", "scipy.spatial"),
    # These would take another sixth, and serve only the tests that are written with torch's helpers.
    hiding(*(() if "pytest" in sys.modules else ("hypothesis", "pytest"))),
):
    from torch.testing._internal import common_methods_invocations as database
    from torch.testing._internal import common_mps
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, DecorateInfo, OpInfo


# OpInfo reseeds its random operators before every call. The judge needs different draws, to test their moments.
vars(database)["wrapper_set_seed"] = lambda function, *args, **kwargs: function(*args, **kwargs)

_ENTRIES: dict[str, Any] = {entry.full_name: entry for entry in database.op_db}
_ATEN_NAMES = {y for x in database.op_db for y in (x.aten_name, x.name.replace(".", "_"), x.name.rpartition(".")[2])}


@dataclass(frozen=True)
class Sample:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def source_files() -> list[Path]:
    """The files that define the samples. In a development build they change while the version stays."""
    main = Path(database.__file__)
    return [main, *sorted((main.parent / "opinfo").rglob("*.py"))]


def names() -> list[str]:
    return list(_ENTRIES)


def base_name(op: str) -> str:
    """The name without the suffix of a variant: `div` for `div.floor_rounding`."""
    return str(_ENTRIES[op].name)


def function(op: str) -> Any:
    return _ENTRIES[op].op


def in_place_function(op: str) -> Any:
    return _ENTRIES[op].inplace_variant


def numpy_function(op: str) -> Any:
    return _ENTRIES[op].ref


def is_ufunc(op: str) -> bool:
    return type(_ENTRIES[op]).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")


def dtypes(op: str) -> list[torch.dtype]:
    """The dtypes that the operator supports on any type of device."""
    entry = _ENTRIES[op]
    return sorted(set(entry.dtypes).union(*entry.dtypesIf.values()), key=str)


@cache
def declared_on(op: str, dtype: torch.dtype, device_type: str) -> bool:
    """Whether torch's own tests expect the operator to work in this dtype on this type of device."""
    entry = _ENTRIES[op]
    if device_type != "cuda" and any(getattr(d, "__name__", "") == "onlyCUDA" for d in entry.decorators):
        return False
    is_rocm = device_type == "cuda" and torch.version.hip
    return dtype in entry.dtypesIf.get("rocm" if is_rocm else device_type, entry.dtypes)


def has_backward(op: str, dtype: torch.dtype, device_type: str) -> bool:
    """Whether the gradient is declared for this dtype and device. An operator that declares none has no such limit."""
    entry = _ENTRIES[op]
    return not entry.supports_autograd or dtype in entry.supported_backward_dtypes(device_type)


@cache
def differentiates_plainly(op: str) -> bool:
    """Whether torch's own tests compare its gradient with finite differences, on inputs that may change freely.

    Those of `cholesky` first make the input symmetric. Those of `max_unpool2d` are skipped, since indices may repeat.
    """
    entry = _ENTRIES[op]
    marks = (x for x in entry.decorators if isinstance(x, DecorateInfo) and x.test_name == "test_fn_grad")
    exempt = any(x.is_active("TestBwdGradients", "test_fn_grad", "cpu", torch.float64, {}) for x in marks)
    return bool(entry.supports_autograd) and entry.gradcheck_wrapper is OpInfo.gradcheck_wrapper and not exempt


def least_first_operand(op: str) -> float:
    """Where the domain of a binary operator's first operand begins."""
    entry = _ENTRIES[op]
    return float(entry.lhs_make_tensor_kwargs.get("low", -np.inf) if isinstance(entry, BinaryUfuncInfo) else -np.inf)


def covers(aten_name: str) -> bool:
    """Whether an entry calls the ATen op of this name directly."""
    return aten_name in _ATEN_NAMES


def doubts_its_dtype(op: str, dtype: torch.dtype, device_type: str) -> bool:
    """Whether torch's test of the declared dtypes is expected to fail on this type of device."""
    entry = _ENTRIES[op]
    if device_type == "mps":
        # What MPS lacks is listed apart, in a function that adds marks to the entries that it is given.
        (entry,) = common_mps.mps_ops_modifier([copy.copy(entry)])
    marks = (x for x in entry.decorators if isinstance(x, DecorateInfo) and unittest.expectedFailure in x.decorators)
    return any(
        mark.device_type == device_type and mark.is_active("TestCommon", "test_dtypes", device_type, dtype, {})
        for mark in marks
        # Such a mark says that some dtype is missing, and not which. It is never float32.
        if not (dtype == torch.float32 and mark.test_name and mark.dtypes is None)
    )


def samples(op: str, dtype: torch.dtype, seed: int, limit: int | None, device_type: str = "cpu") -> list[Sample]:
    """The first `limit` samples for a type of device. Their tensors are on the CPU."""
    entry = _ENTRIES[op]
    return _generate(
        lambda device: itertools.islice(entry.sample_inputs_func(entry, device, dtype, False), limit), seed, device_type
    )


def invalid_samples(op: str, device_type: str = "cpu") -> list[Sample]:
    """The arguments that torch's own tests expect the operator to reject."""
    entry = _ENTRIES[op]
    if entry.error_inputs_func is None:
        return []
    return _generate(
        lambda device: (each.sample_input for each in entry.error_inputs_func(entry, device)), 0, device_type
    )


def doubts_its_errors(op: str) -> bool:
    """Whether torch's own test of the invalid samples is skipped, or is expected to fail."""
    return any(getattr(each, "test_name", None) == "test_errors" for each in _ENTRIES[op].decorators)


class _OnTheCpu(TorchFunctionMode):
    """Lets a generator take a device's branches, while the tensors that it asks for are made on the CPU."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def redirect(self, leaf: Any) -> Any:
        return "cpu" if isinstance(leaf, (str, torch.device)) and str(leaf) == self._device else leaf

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.device:
            args, kwargs = map_leaves(self.redirect, (args, kwargs))
        return func(*args, **(kwargs or {}))


def _generate(generate: Callable[[str], Iterable[Any]], seed: int, device_type: str) -> list[Sample]:
    # torch's own tests name a device with its index, and some generators compare with that.
    device = device_type if device_type == "cpu" else f"{device_type}:0"
    redirected = contextlib.nullcontext() if device == "cpu" else _OnTheCpu(device)
    # OpInfo uses these two generators mostly for shapes and options, which must not depend on the seed.
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(seed)
    # Some generators add samples where they see a GPU, and the cases must be the same everywhere.
    with mock.patch.object(torch.cuda, "is_available", bool), redirected, PortableRandom():
        made = [((sample.input, *sample.args), dict(sample.kwargs)) for sample in generate(device)]
    made = map_leaves(lambda x: x.detach() if getattr(x, "requires_grad", False) else x, made)
    return [Sample(*each) for each in made]
