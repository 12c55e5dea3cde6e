"""`opencl`: a worker for each device of each platform. The kernel library serves its torch operators."""

from __future__ import annotations

import pkgutil
from functools import cached_property

from farm import Call, Case, Kernel, Unsupported
from farm.protocol import Assignment

from ..kernels import opencl
from ..kernels.harness import run_kernel, why_not
from ..outcome import Context, Outcome
from .base import Absent, Backend, Description

_PLATFORM_LABELS = {"Portable Computing Language": "pocl"}


class OpenCl(Backend):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        wanted = (assignment.backend.device or "").lower()
        self._devices = [
            d
            for d in opencl.devices()
            if wanted in f"{_label(d.platform.name)} {d.platform.name} {d.name}".lower()
        ]
        if not self._devices:
            raise Absent(
                f"no OpenCL device has {wanted!r} in its name" if wanted else "no OpenCL driver has a device"
            )
        self._device = self._devices[assignment.device_index]
        self.runtime = opencl.OpenClRuntime(self._device)

    def describe(self) -> Description:
        device = self._device
        return Description(
            device.name.strip(),
            f"{device.platform.name} {device.driver_version}",
            {"pyopencl": opencl.VERSION, "opencl": device.version.strip()},
            devices=len(self._devices),
            label=_label(device.platform.name),
            on_processor=opencl.is_processor(device),
        )

    @cached_property
    def _library(self) -> dict[str, Kernel]:
        kernels = pkgutil.resolve_name(self.assignment.kernel_library)
        return {kernel.implements: kernel for kernel in kernels if kernel.implements}

    def _lacks(self, op: str, dtype: str) -> str | None:
        if op not in self._library:
            return f"there is no OpenCL kernel for {op}"
        return why_not(self.runtime, self._library[op], dtype)

    def lacks(self, case: Case) -> str | None:
        return self._lacks(case.op, case.dtype) if case.suite == "ops" else None

    def run(self, call: Call, context: Context) -> Outcome:
        if call.kernel is None and (why := self._lacks(call.op, call.dtype)):
            raise Unsupported(why)
        return run_kernel(self.runtime, call.kernel or self._library[call.op], call, context)

    def check_health(self) -> None:
        self.runtime.finish()


def _label(platform: str) -> str:
    return _PLATFORM_LABELS.get(platform) or platform.replace("(", " ").split()[0].lower()
