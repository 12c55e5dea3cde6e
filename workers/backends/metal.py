"""`metal`: torch's MPS device."""

from __future__ import annotations

import platform

import torch

from .base import Description
from .torch_device import TorchDevice


class Metal(TorchDevice):
    default_device = "mps"
    lacking = (torch.float64, torch.complex128)

    def describe(self) -> Description:
        # Metal's driver is part of the system.
        return Description(torch.backends.mps.get_name(), f"macOS {platform.mac_ver()[0]}")
