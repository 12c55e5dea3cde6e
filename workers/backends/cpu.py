"""`cpu`: ATen's native kernels. The executor has turned oneDNN and NNPACK off."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import torch

from farm import Call, Unsupported

from ..dispatch import registered_for
from ..guards import run_guarded
from ..outcome import CallOutputs, Context, Fault, Rejected, invoke
from ..tensors import InputCopier
from .base import Backend, DeviceInfo, require_device


class Cpu(Backend):
    def describe(self) -> DeviceInfo:
        return DeviceInfo(processor(), f"ATen {torch.backends.cpu.get_cpu_capability()}", on_processor=True)

    def registered(self) -> list[str]:
        return registered_for("CPU")

    def run(self, call: Call, context: Context) -> CallOutputs:
        require_device(call, "cpu")
        return run_guarded(call, context, torch.device("cpu"), lambda: self._run_plainly(call, context))

    def _run_plainly(self, call: Call, context: Context) -> CallOutputs:
        copies = InputCopier(torch.clone)
        try:
            outcome = invoke(call, copies, context)
        except Rejected:
            raise
        except Exception as error:
            if not call.declared_on("cpu"):
                raise Unsupported(f"torch has no {call.op} for {call.dtype} on the CPU") from error
            raise
        if copies.wrote_between_elements():
            raise Fault("out-of-bounds", "it wrote between the elements of a strided argument")
        return outcome


def processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
