"""`kind = "torch"`: any torch device, out-of-tree ones included."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from farm import Backend, Call, Promise, Unsupported
from farm.authoring import (
    BackendOptions,
    CallOutputs,
    Context,
    DeviceAbsent,
    DeviceInfo,
    Fault,
    ReproTemplate,
    describe_error,
    leaves,
    run_call,
)

from ..languages.harness import run_kernel
from ..languages.runtime import Runtime
from ..torch_internals import dispatch_key, ops_with_kernel

# These facts about a type of device hold for every backend that runs on it.
_MISSING_DTYPES = {"mps": ("float64", "complex128")}
# How torch's errors spell those dtypes.
_SPELLINGS = {"float64": r"\b(float64|Double)\b", "complex128": r"\b(complex128|ComplexDouble)\b"}
# MPS operators are Metal kernels, and that language lets a GPU flush subnormals.
_PROMISES = {"mps": Promise(flushes_subnormals=True)}
# Any device has room for inputs of this size, unless something else has taken it.
_HUGE_BYTES = 1 << 30
# By default cuBLAS may sum in 16 bits.
_CUBLAS_SWITCHES = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


class TorchDevice(Backend):
    #: The device to use, unless farm.toml names one.
    default_device = ""
    #: Whether calls go through the dispatcher op by op, so that they can be watched.
    eager = True
    keeps_views = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        name = options.device or self.default_device
        try:
            named = torch.device(name)
        except RuntimeError:
            raise DeviceAbsent(f"torch knows no device {name!r}") from None
        self.module: Any = getattr(torch, named.type, None)
        if not self._call_module("is_available", True):
            raise DeviceAbsent(f"torch {torch.__version__} finds no {named.type} device")
        # Naming an index means that device alone.
        self._devices = self._call_module("device_count", 1) if named.index is None else 1
        self.device = torch.device(named.type, options.device_index) if self._devices > 1 else named
        if self.device.index is not None:
            self._call_module("set_device", None, self.device.index)
        self.torch_device = str(self.device)
        self._switches = _CUBLAS_SWITCHES if named.type == "cuda" else ()
        for switch in self._switches:
            setattr(torch.backends.cuda.matmul, switch, False)

    def _call_module(self, function: str, default: Any, *args: Any) -> Any:
        """Calls a function of the device's module. An out-of-tree module may have only a few."""
        return getattr(self.module, function)(*args) if hasattr(self.module, function) else default

    @cached_property
    def runtime(self) -> Runtime:
        """What builds and launches raw kernels on this device."""
        raise Unsupported("this backend runs torch operators, and has no language for raw kernels")

    @cached_property
    def _mode(self) -> Context | None:
        """The backend's context, if the device can be reached only inside it. That is so if a Python mode serves it."""
        if self.options.context:
            for mode in (None, self.options.context):
                with contextlib.suppress(Exception), (mode or contextlib.nullcontext)():
                    self._copy_there_and_back()
                    return mode
        return None

    def _reachable(self) -> contextlib.AbstractContextManager[Any]:
        return self._mode() if self._mode else contextlib.nullcontext()

    def _copy_there_and_back(self) -> None:
        if (found := torch.ones(1).to(self.device).cpu().item()) != 1:
            raise RuntimeError(f"a 1 that was copied to {self.device} came back as {found}")

    def describe(self) -> DeviceInfo:
        name = self._call_module("get_device_name", self.device.type, self.device.index or 0)
        model = next((word for word in name.split() if any(map(str.isdigit, word))), name)
        on_processor = self.device.type == "cpu"
        info = DeviceInfo(name, devices=self._devices, label=model, on_processor=on_processor)
        return replace(info, memory=self._free_memory(), needs_context=self._mode is not None)

    def _free_memory(self) -> int:
        """It is 0 if the device cannot tell, and the device then gets one executor."""
        with contextlib.suppress(Exception):
            return int(self.module.mem_get_info()[0])
        return 0

    def registered_ops(self) -> list[str]:
        return ops_with_kernel(dispatch_key(self.device.type))

    def seed(self, seed: int) -> None:
        self._call_module("manual_seed_all" if hasattr(self.module, "manual_seed_all") else "manual_seed", None, seed)

    def check_health(self) -> None:
        with self._reachable():
            self._copy_there_and_back()

    def repro_template(self, call: Call, message: str) -> ReproTemplate:
        if call.kernel:
            return ReproTemplate(setup=(), kernel=call.kernel, runtime=self.runtime)
        if self.device.type == "cpu":
            return ReproTemplate()
        waiting = (
            (f"getattr(torch, {self.device.type!r}).synchronize()",) if hasattr(self.module, "synchronize") else ()
        )
        exact = (
            "torch.backends.cudnn.allow_tf32 = False",
            *(f"torch.backends.cuda.matmul.{x} = False" for x in self._switches),
        )
        return ReproTemplate(str(self.device), exact, finishing=waiting, inside_context=self._mode is not None)

    def run(self, call: Call, context: Context) -> CallOutputs:
        if call.kernel is not None:
            return run_kernel(self.runtime, call.kernel, call, context)
        if self.device.type == "cpu":
            return run_call(call, context, str(self.device), eager=self.eager)
        self._require_supported(call)
        try:
            with self._reachable():
                result = run_call(
                    call, contextlib.nullcontext if self._mode else context, str(self.device), eager=self.eager
                )
        except (Fault, Unsupported):
            raise
        except Exception as error:
            if limit := self._limit_named_by(error, call):
                raise Unsupported(f"{limit}: {describe_error(error)}") from error
            if "out of memory" in str(error):
                raise torch.OutOfMemoryError(str(error)) from error
            raise
        return replace(result, promise=_PROMISES.get(self.device.type, result.promise))

    def _missing_dtypes(self) -> list[str]:
        return [x for x in _SPELLINGS if x in (*_MISSING_DTYPES.get(self.device.type, ()), *self.narrows)]

    def _require_supported(self, call: Call) -> None:
        if call.invalid in ("contents", "dtypes"):
            raise Unsupported(f"the CPU rejects the call for its {call.invalid}, which a device need not")
        if call.invalid and not call.declared_on(self.device.type):
            raise Unsupported(f"torch does not expect {self.device.type} to reject this call")
        given = leaves((call.args, call.kwargs, getattr(torch, call.dtype)))
        dtypes = {x.dtype if isinstance(x, Tensor) else x for x in given if isinstance(x, (Tensor, torch.dtype))}
        for name in self._missing_dtypes():
            if getattr(torch, name) in dtypes:
                raise Unsupported(f"{self.device.type} has no torch.{name}")

    def _limit_named_by(self, error: Exception, call: Call) -> str | None:
        """The limit of the device that an error reports, if it reports one."""
        for name in self._missing_dtypes():
            if re.search(_SPELLINGS[name], str(error)):
                return f"it needs {name} on the way, which {self.device.type} lacks"
        is_huge = sum(x.numel() * x.itemsize for x in call.tensors()) > _HUGE_BYTES
        return "the device has no room for it" if is_huge and "out of memory" in str(error) else None

    @contextlib.contextmanager
    def around_test(self, context: Context) -> Iterator[None]:
        with context():
            yield
            # Waiting here blames an asynchronous error on the test that caused it.
            self._call_module("synchronize", None)
