"""The `kernels` suite: a library of torch operators as raw kernels."""

from ..kernel_suite import KernelSuite
from . import first

LIBRARY = first.KERNELS


class KernelsSuite(KernelSuite):
    def __init__(self) -> None:
        super().__init__("kernels", LIBRARY)
