"""`cpu`: ATen's native kernels. The executor has turned oneDNN and NNPACK off."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import torch

from farm import Call, Unsupported

from ..outcome import Context, Fault, Outcome, perform
from ..tensors import Copies
from .base import Backend, Description


class Cpu(Backend):
    def describe(self) -> Description:
        return Description(_processor(), f"ATen {torch.backends.cpu.get_cpu_capability()}", on_processor=True)

    def run(self, call: Call, context: Context) -> Outcome:
        copies = Copies(torch.clone)
        try:
            outcome = perform(call, copies, context)
        except Exception as error:
            if not call.declared_on("cpu"):
                raise Unsupported(f"torch has no {call.op} for {call.dtype} on the CPU") from error
            raise
        if copies.wrote_between_elements():
            raise Fault("out-of-bounds", "it wrote between the elements of a strided argument")
        return outcome


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
