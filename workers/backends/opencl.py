"""`opencl`: a worker for each device of each platform. The kernel library serves its torch operators."""

from __future__ import annotations

import contextlib
import pkgutil
from dataclasses import replace
from functools import cached_property
from typing import Any

from farm import Call, Case, Kernel, Unsupported
from farm.protocol import Assignment
from farm.words import Verdict

from ..kernels import oclgrind, opencl
from ..kernels.harness import run_kernel, why_not
from ..outcome import Context, Fault, Outcome, describe
from .base import Absent, Backend, Description, Staging

_PLATFORM_LABELS = {"Portable Computing Language": "pocl"}


class OpenCl(Backend):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        wanted = (assignment.backend.device or "").lower()
        if assignment.backend.oclgrind or wanted == "oclgrind":
            oclgrind.offer()
        found = opencl.devices()
        self._simulated = [device for device in found if device.platform.name == oclgrind.PLATFORM][:1]
        real = [d for d in found if d.platform.name != oclgrind.PLATFORM and wanted in _names(d)]
        self._devices = self._simulated if wanted == "oclgrind" else real
        if not self._devices:
            raise Absent(f"no OpenCL device is called {wanted!r}" if wanted else "no OpenCL driver has a device")
        self._device = self._devices[assignment.device_index]
        self.runtime = (oclgrind.Simulator if wanted == "oclgrind" else opencl.OpenClRuntime)(self._device)

    @cached_property
    def _simulator(self) -> oclgrind.Simulator | None:
        wanted = self.assignment.backend.oclgrind and self._simulated not in ([], self._devices)
        return oclgrind.Simulator(self._simulated[0]) if wanted else None

    def describe(self) -> Description:
        device = self._device
        simulator = {"oclgrind": self._simulated[0].driver_version.split()[-1]} if self._simulated else {}
        return Description(
            device.name.strip(),
            f"{device.platform.name} {device.driver_version}",
            {"pyopencl": opencl.VERSION, "opencl": device.version.strip(), **simulator},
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
        if case.suite == "graphs":
            return "this backend runs one kernel for a case, and no program"
        if case.suite == "ops" and case.variant not in ("plain", "forward"):
            return f"the OpenCL kernels have no {case.variant} variant"
        return self._lacks(case.op, case.dtype) if case.suite == "ops" else None

    def staging(self, call: Call, verdict: Verdict) -> Staging:
        setup = (f"DEVICE = {self._device.name.strip()!r}",)
        return Staging(setup=setup, kernel=call.kernel or self._library[call.op], runtime=self.runtime)

    def run(self, call: Call, context: Context) -> Outcome:
        if call.kernel is None and (why := self._lacks(call.op, call.dtype)):
            raise Unsupported(why)
        if call.kernel and call.simulate and self._simulator:
            # First, because on the device itself a stray write may end the process without a line number.
            _simulate(self._simulator, call.kernel, call)
        return run_kernel(self.runtime, call.kernel or self._library[call.op], call, context)

    def check_health(self) -> None:
        self.runtime.finish()


def _simulate(simulator: oclgrind.Simulator, kernel: Kernel, call: Call) -> None:
    try:
        run_kernel(simulator, replace(kernel, repeat=False), call, contextlib.nullcontext)
    except Exception as error:
        # All else is for the real device to say, since the simulator lacks much that it has.
        if isinstance(error, Fault) and error.reason in ("race", "out-of-bounds"):
            raise
        print(f"Oclgrind did not check this case: {describe(error)}")


def _names(device: Any) -> str:
    return f"{_label(device.platform.name)} {device.platform.name} {device.name}".lower()


def _label(platform: str) -> str:
    return _PLATFORM_LABELS.get(platform) or platform.replace("(", " ").split()[0].lower()
