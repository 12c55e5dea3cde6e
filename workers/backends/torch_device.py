"""`kind = "torch"`: any torch device, out-of-tree ones included."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import profiler_legacy

from farm import Call, Promise, Unsupported
from farm.authoring.suite import leaves, storage_span
from farm.model import Verdict
from farm.model.protocol import WorkerSpec

from ..dispatch import OpRecorder, dispatch_key, registered_for
from ..guards import run_guarded
from ..languages.harness import run_kernel
from ..languages.runtime import Runtime
from ..outcome import Bypassed, CallOutputs, Context, Fault, Rejected, describe_error, invoke
from ..tensors import DeviceMover
from .base import Backend, DeviceAbsent, DeviceInfo, ReproTemplate, require_device

# What is known of a type of device holds under any backend that runs on it.
_LACKING = {"mps": (torch.float64, torch.complex128)}
# MPS operators are Metal kernels, and that language lets a GPU flush subnormals.
_PROMISES = {"mps": Promise(flushes_subnormals=True)}
# By default cuBLAS may sum in 16 bits.
_CUBLAS_SWITCHES = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


class TorchDevice(Backend):
    #: The device, unless farm.toml names one.
    default_device = ""
    #: Whether calls go through the dispatcher op by op, so that they can be traced.
    traces = True

    def __init__(self, assignment: WorkerSpec) -> None:
        super().__init__(assignment)
        name = assignment.backend.device or self.default_device
        try:
            named = torch.device(name)
        except RuntimeError:
            raise DeviceAbsent(f"torch knows no device {name!r}") from None
        self.module: Any = getattr(torch, named.type, None)
        if not self._ask("is_available", True):
            raise DeviceAbsent(f"torch {torch.__version__} finds no {named.type} device")
        # Naming an index means that device alone.
        self._devices = self._ask("device_count", 1) if named.index is None else 1
        self.device = torch.device(named.type, assignment.device_index) if self._devices > 1 else named
        if self.device.index is not None:
            self._ask("set_device", None, self.device.index)
        self._switches = _CUBLAS_SWITCHES if named.type == "cuda" else ()
        for switch in self._switches:
            setattr(torch.backends.cuda.matmul, switch, False)

    def _ask(self, function: str, default: Any, *args: Any) -> Any:
        """Calls a function of the device's module. An out-of-tree module may have only a few."""
        return getattr(self.module, function)(*args) if hasattr(self.module, function) else default

    @cached_property
    def runtime(self) -> Runtime:
        """What builds and launches raw kernels on this device."""
        raise Unsupported("this backend runs torch operators, and has no language for raw kernels")

    def describe(self) -> DeviceInfo:
        name = self._ask("get_device_name", self.device.type, self.device.index or 0)
        model = next((word for word in name.split() if any(map(str.isdigit, word))), name)
        return DeviceInfo(name, devices=self._devices, label=model, on_processor=self.device.type == "cpu")

    def registered(self) -> list[str]:
        return registered_for(dispatch_key(self.device.type))

    def seed(self, seed: int) -> None:
        self._ask("manual_seed_all" if hasattr(self.module, "manual_seed_all") else "manual_seed", None, seed)

    def check_health(self) -> None:
        torch.ones(1).to(self.device).cpu()

    def staging(self, call: Call, verdict: Verdict) -> ReproTemplate:
        if call.kernel:
            return ReproTemplate(setup=(), kernel=call.kernel, runtime=self.runtime)
        if self.device.type == "cpu":
            return ReproTemplate()
        waiting = (f"getattr(torch, {self.device.type!r}).synchronize()",) * hasattr(self.module, "synchronize")
        exact = (
            "torch.backends.cudnn.allow_tf32 = False",
            *(f"torch.backends.cuda.matmul.{x} = False" for x in self._switches),
        )
        return ReproTemplate(str(self.device), exact, finishing=waiting)

    def run(self, call: Call, context: Context) -> CallOutputs:
        if call.kernel is not None:
            return run_kernel(self.runtime, call.kernel, call, context)
        require_device(call, self.device.type)
        if call.invalid in ("contents", "dtypes") and self.device.type != "cpu":
            raise Unsupported(f"the CPU rejects the call for its {call.invalid}, which a device need not")
        for leaf in leaves((call.args, call.kwargs, getattr(torch, call.dtype))):
            if (dtype := leaf.dtype if isinstance(leaf, Tensor) else leaf) in _LACKING.get(self.device.type, ()):
                raise Unsupported(f"{self.device.type} has no {dtype}")
        run_plainly = partial(self._run_plainly, call, context)
        return run_guarded(call, context, self.device, run_plainly) if self.traces else run_plainly()

    def _run_plainly(self, call: Call, context: Context) -> CallOutputs:
        move = DeviceMover(call, self.device)
        try:
            outcome = invoke(call, move, lambda: self._on_device(context))
        except (Bypassed, Rejected):
            raise
        except Exception as error:
            if not call.declared_on(self.device.type):
                raise Unsupported(
                    f"torch declares no {call.op} for {call.dtype} here: {describe_error(error)}"
                ) from error
            raise
        if not any(x is not None and x.device.type == self.device.type for x in outcome.inputs + outcome.outputs):
            raise Bypassed(f"neither its inputs nor its outputs were on {self.device.type}")
        if move.wrote_between_elements():
            raise Fault("out-of-bounds", "it wrote between the elements of a strided argument")
        outputs = [x if x is None else _fetch(x) for x in outcome.outputs]
        promise = _PROMISES.get(self.device.type, Promise())
        outcome = replace(outcome, outputs=outputs, inputs=list(map(_fetch, outcome.inputs)), promise=promise)
        return self._traced(call, context, outcome) if self.traces and not call.invalid else outcome

    def _traced(self, call: Call, context: Context, outcome: CallOutputs) -> CallOutputs:
        """Makes the call again to see its ops. Under a dispatch mode it may take other paths, so not before."""
        recorder = OpRecorder(self.device.type)
        with contextlib.suppress(Exception), context():
            invoke(call, DeviceMover(call, self.device), lambda: recorder)
        if recorder.fell_back:
            raise Bypassed(f"{recorder.fell_back[0]} has no kernel here, and the device's fallback served it")
        return replace(outcome, aten=recorder.names())

    @contextlib.contextmanager
    def _on_device(self, context: Context) -> Iterator[None]:
        profiled: Any = _profiled() if self.traces else contextlib.nullcontext([])
        with profiled as events, warnings.catch_warnings(record=True) as warned, context():
            warnings.simplefilter("always")
            yield
            # Waiting here blames an asynchronous error on the case that caused it.
            self._ask("synchronize", None)
        for warning in warned:
            if "fall back to run on the CPU" in str(warning.message):
                raise Bypassed(str(warning.message).partition(". ")[0])
        # torch's stock fallback begins by calling this, whether it serves all ops or is registered for one.
        if "aten::_to_cpu" in events:
            raise Bypassed(f"{events[events.index('aten::_to_cpu') - 1]} fell back to the CPU")


@contextlib.contextmanager
def _profiled() -> Iterator[list[str]]:
    """Afterwards, the names of the ops that began inside, those called from C++ included."""
    names: list[str] = []
    autograd: Any = torch.autograd
    autograd._enable_profiler_legacy(profiler_legacy.profile().config())
    try:
        yield names
    finally:
        threads = autograd._disable_profiler_legacy()
    names += (event.name() for events in threads for event in events if event.kind() == "push")


def _fetch(tensor: Tensor) -> Tensor:
    fetched = tensor.cpu()
    if tensor.layout != torch.strided or fetched.stride() == tensor.stride() or not tensor.numel():
        return fetched
    # A copy closes the gaps between elements, and the judge may have to see the strides.
    return (
        tensor.as_strided((storage_span(tensor.shape, tensor.stride()),), (1,))
        .cpu()
        .as_strided(tensor.shape, tensor.stride())
    )
