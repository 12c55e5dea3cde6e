"""`cuda`: torch's CUDA device, one worker for each GPU."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import torch

from farm.protocol import Assignment

from .base import Description
from .torch_device import TorchDevice


class Cuda(TorchDevice):
    default_device = "cuda"

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        # By default cuBLAS may sum in 16 bits. The executor has already turned TF32 off.
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def describe(self) -> Description:
        libraries = {
            "cuda": torch.version.cuda,
            "hip": torch.version.hip,
            "cudnn": torch.backends.cudnn.version(),
        }
        versions = {name: str(version) for name, version in libraries.items() if version}
        return replace(super().describe(), driver=_driver_version(), versions=versions)


def _driver_version() -> str:
    report = Path("/proc/driver/nvidia/version")
    found = re.search(r"\b\d{3}\.[\d.]+", report.read_text()) if report.exists() else None
    return found[0] if found else ""
