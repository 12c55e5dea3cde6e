"""`metal`: torch's MPS device for operators, and Metal itself for raw kernels."""

from __future__ import annotations

import platform
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from farm import Unsupported
from farm.protocol import Assignment

from ..outcome import describe
from .base import Absent, Description
from .torch_device import TorchDevice

if TYPE_CHECKING:
    from ..kernels.metal import MetalRuntime


class Metal(TorchDevice):
    default_device = "mps"

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        # A virtual Mac can report MPS as available and then fail to allocate.
        try:
            self.check_health()
        except RuntimeError as error:
            raise Absent(f"MPS is there but cannot be used: {describe(error)}") from error

    @cached_property
    def runtime(self) -> MetalRuntime:
        try:
            from ..kernels.metal import MetalRuntime
        except ImportError as error:
            raise Unsupported(f"raw Metal kernels need PyObjC: pip install pyobjc-framework-Metal ({error})") from error
        return MetalRuntime()

    def describe(self) -> Description:
        # Metal's driver is part of the system.
        return Description(torch.backends.mps.get_name(), f"macOS {platform.mac_ver()[0]}")

    def check_health(self) -> None:
        if "runtime" in vars(self) and self.runtime.failure:
            raise RuntimeError(self.runtime.failure)
        super().check_health()
