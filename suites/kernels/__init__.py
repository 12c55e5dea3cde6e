"""The `kernels` suite: a library of torch operators as raw kernels. docs/kernel-library.md describes it."""

from ..kernel_suite import KernelSuite
from . import indexing, matmul, movement, normalisation, pointwise, reductions, textures, windows

FAMILIES = (pointwise, reductions, normalisation, matmul, windows, indexing, movement, textures)
LIBRARY = [kernel for family in FAMILIES for kernel in family.KERNELS]


class KernelsSuite(KernelSuite):
    def __init__(self) -> None:
        super().__init__("kernels", LIBRARY)
