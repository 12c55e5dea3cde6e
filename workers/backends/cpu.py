"""`cpu`: ATen's native kernels. The executor has turned oneDNN and NNPACK off."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import torch

from farm import Call, Unsupported

from ..dispatched import registered_for
from ..guards import run_guarded
from ..outcome import Context, Fault, Outcome, Rejected, perform
from ..tensors import Copies
from .base import Backend, Description, require_device


class Cpu(Backend):
    def describe(self) -> Description:
        return Description(processor(), f"ATen {torch.backends.cpu.get_cpu_capability()}", on_processor=True)

    def registered(self) -> list[str]:
        return registered_for("CPU")

    def run(self, call: Call, context: Context) -> Outcome:
        require_device(call, "cpu")
        return run_guarded(call, context, torch.device("cpu"), lambda: self._run_plainly(call, context))

    def _run_plainly(self, call: Call, context: Context) -> Outcome:
        copies = Copies(torch.clone)
        try:
            outcome = perform(call, copies, context)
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
