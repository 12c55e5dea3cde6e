"""The `kernels` suite: a library of torch operators as raw kernels. docs/kernel-library.md describes it."""

from ..kernel_suite import KernelSuite
from . import matmul, normalisation, pointwise, reductions

LIBRARY = [kernel for family in (pointwise, reductions, normalisation, matmul) for kernel in family.KERNELS]


class KernelsSuite(KernelSuite):
    def __init__(self) -> None:
        super().__init__("kernels", LIBRARY)
