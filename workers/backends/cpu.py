"""`cpu`: ATen's native kernels. The executor has turned oneDNN and NNPACK off."""

import platform
import re
from pathlib import Path

import torch

from farm import Backend, Call
from farm.authoring import CallOutputs, Context, DeviceInfo, run_call

from ..torch_internals import ops_with_kernel


class Cpu(Backend):
    torch_device = "cpu"
    keeps_views = True

    def describe(self) -> DeviceInfo:
        return DeviceInfo(processor_name(), f"ATen {torch.backends.cpu.get_cpu_capability()}", on_processor=True)

    def registered_ops(self) -> list[str]:
        return ops_with_kernel("CPU")

    def run(self, call: Call, context: Context) -> CallOutputs:
        return run_call(call, context)


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
