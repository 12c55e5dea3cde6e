"""The `kernels` suite: a library of torch operators as raw kernels. docs/suites.md describes it."""

from collections.abc import Callable, Sequence

from farm import Case, Depth, Group

from ..declared import DeclaredSuite
from . import indexing, matmul, movement, normalisation, pointwise, reductions, textures, windows

FAMILIES = (pointwise, reductions, normalisation, matmul, windows, indexing, movement, textures)
LIBRARY = [kernel for family in FAMILIES for kernel in family.KERNELS]


class KernelsSuite(DeclaredSuite):
    # The hard cases of these operators reach the same kernels as `ops` on `opencl`.
    borrowed = ("plain",)

    def __init__(self) -> None:
        super().__init__("kernels", LIBRARY)

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        cases = super().cases(group, depth, wanted)
        if depth != "standard" or group.dtype == "float32":
            return cases
        # One program serves all dtypes, so the others leave most sizes to `deep`. Values are their own.
        quick = {case.id for case in super().cases(group, "quick", wanted)}
        return [x for n, x in enumerate(cases) if x.id in quick or x.values not in ("uniform", "sample") or n % 4 == 0]
