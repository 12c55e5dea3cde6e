"""The `graphs` suite: generated programs, where compilers go wrong. docs/programs.md describes them."""

import contextlib
import hashlib
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from farm import Call, Case, Depth, Group, Suite

from ..generate.cases import new_case
from ..ops import OpsSuite
from . import released
from .generator import Recipe, focuses, generate
from .instances import call_of
from .shrink import Instance
from .trial import Rejected

# Each dtype's share of the programs.
_DTYPES = {"float32": 0.7, "float16": 0.07, "bfloat16": 0.08, "int64": 0.12, "float64": 0.03}
# A group has its weight times this many programs.
_PROGRAMS_PER_WEIGHT: dict[Depth, float] = {"quick": 0.03, "standard": 0.25, "deep": 4}
# A seed draws this many sets of values. If none is well conditioned, the program keeps those of seed 0.
_DRAWS = 3


class GraphsSuite(Suite):
    """A group's programs are all built around its operator or motif. A recipe holds the whole program."""

    calls_torch = True

    def fingerprint(self) -> str:
        sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.*")))
        return hashlib.sha256(b"".join([OpsSuite().fingerprint().encode(), *sources])).hexdigest()

    def groups(self) -> Sequence[Group]:
        return sorted({*self.weights(), *released.names()}, key=lambda group: (group.op, group.dtype))

    def weights(self) -> Mapping[Group, float]:
        return {
            Group("graphs", op, dtype): focus.weight * share
            for op, focus in focuses().items()
            for dtype, share in _DTYPES.items()
            if focus.takes(dtype)
        }

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        focus = focuses().get(group.op)
        weight = focus.weight * _DTYPES[group.dtype] if focus and focus.takes(group.dtype) else 0
        # Rounding at a fixed random point gives some of the light groups a program, and the same ones at each depth.
        count = int(weight * _PROGRAMS_PER_WEIGHT[depth] + zlib.crc32(group.case_id("").encode()) / 2**32)
        return [*filter(None, (self.generated(group, str(n)) for n in range(count))), *released.cases(group, depth)]

    def generated(self, group: Group, key: str) -> Case | None:
        """The program that has this key. Its id ends in a hash of the program, so that an id never names two."""
        if group.op not in focuses() or not (drawn := generate(group.op, group.dtype, key)):
            return None
        recipe, change = drawn
        graph, text = recipe.graph, recipe.dumps()
        buffers, checksum = list(recipe.buffers.values()), zlib.crc32(text.encode())
        variant = "backward" if graph.differentiated else "sequence" if change else "program"
        aliased = "aliased" if graph.aliases(graph.calls[0]) else "sample"
        return new_case(
            group,
            f"{key}-{checksum:08x}/{variant}",
            variant=variant,
            layout=next((x.layout for x in buffers if x.layout != "contiguous"), "contiguous"),
            values="grid" if buffers[0].grid else "uniform",
            shape="symbolic" if graph.symbolic else "static",
            args=change or ("autocast" if graph.autocast else aliased),
            rank=max(len(x.shape) for x in buffers),
            size=max(math.prod(x.shape) for x in buffers),
            recipe=("program", text),
            form=checksum + 1,
        )

    def inflate(self, case: Case, seed: int) -> Call:
        match case.recipe:
            case ("program", str(text)):
                recipe = Recipe.loads(text)
                for draw in range(_DRAWS if seed else 0):
                    with contextlib.suppress(Rejected):
                        return call_of(case.op, case.dtype, Instance(recipe.graph, recipe.draw((seed, draw))))
                return call_of(case.op, case.dtype, Instance(recipe.graph, recipe.draw(0)))
            case (released.TAG,):
                return call_of(case.op, case.dtype, released.instance(case, seed), is_checked=False)
        raise ChildProcessError("drawing its programs raised an error, or killed the process")
