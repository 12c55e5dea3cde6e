"""Chooses an operator's hard cases: each level of each axis, and then the levels of two axes together."""

from __future__ import annotations

import math
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, count, islice, product

import torch

from farm import Depth

from ...generate.layouts import HARD_LAYOUTS, OVERLAPPING, applies
from ...generate.values import MODEL_SIZES, NOT_FINITE, PAST_16_BITS, hard_kinds
from . import arguments
from .cost import CostedCase, estimate_cost, within_allowance
from .mutation import TARGET, Mutation
from .mutators import MOST_ELEMENTS, Mutator, Mutators
from .operator import Prober, SampledOperator
from .seeds import Reshaper, SeedSample, identity_mutations, seed_sample

# Around the widths of vectors, warps and work-groups, and channel counts on and off their multiples.
_SIZES = (1, 8, 9, 16, 17, 33, 65, 257, 15, 2, 3, 4, 7, 31, 32, 63, 64, 129, 1025)
_RANKS = (0, 4, 5, 8, 1, 6, 7)
_GRID_ROWS = 127


@dataclass(frozen=True)
class Effort:
    bases: int
    sizes: int
    ranks: int
    windows: int
    #: The most that an input with a long dimension has.
    elements: int
    #: On how many bases each level is tried.
    repeats: int
    #: For the first dtype, the second-tier ones and the rest: the shares of the levels, and of their pairs.
    singles: tuple[float, float, float]
    pairs: tuple[float, float, float]
    #: An operator with more pairs than this gets a smaller share of them, since each needs a trial.
    most_pairs: float = math.inf
    #: What all of an operator's cases may cost together.
    allowance: float = math.inf
    #: The dtypes that get long dimensions with spikes. Those cases have an eighth of the allowance to themselves.
    spiked: tuple[str, ...] = ("float32",)


_EFFORTS = {
    "standard": Effort(3, 8, 4, 32, 150_000, repeats=1, singles=(1, 0.2, 0.06), pairs=(0.025, 0.004, 0.001)),
    "deep": Effort(
        8,
        len(_SIZES),
        len(_RANKS),
        60,
        MOST_ELEMENTS,
        repeats=4,
        singles=(1, 0.6, 0.3),
        pairs=(1, 0.15, 0.04),
        most_pairs=3000,
        allowance=24_000,
        spiked=("float32", "float16", "bfloat16"),
    ),
}
_SECOND_TIER = ("float16", "bfloat16", "int64")


def quick_mutations(subject: SampledOperator, op: str) -> list[Mutation]:
    """One layout and one kind of values, which need no trials. Each operator draws others."""
    rng, dtype = random.Random(op), getattr(torch, subject.source)
    traits = subject.model(subject.source).traits
    for twist in islice(identity_mutations(subject), 1):
        lead = subject.shapes(twist)[0]
        layouts = [x for x in HARD_LAYOUTS if x not in OVERLAPPING and applies(x, lead, dtype)]
        kinds = [x for x in hard_kinds(dtype, traits) if x not in NOT_FINITE and twist.free and not traits.support]
        # Among those that move elements are the casts, for which only a trial tells what is defined.
        valued = [replace(twist, values=rng.choice(kinds))] if kinds and traits.kind != "moves" else []
        return [replace(twist, layouts={0: rng.choice(layouts)}), *valued]
    return []


class HardCasePlanner:
    """Plans one operator at one depth. It belongs in a sandbox."""

    def __init__(self, probe: Prober, op: str, depth: Depth) -> None:
        self._probe = probe
        self._op = op
        self._depth = depth
        self._effort = _EFFORTS[depth]
        self._subject = probe.subject
        self._traits = self._subject.model(self._subject.source).traits
        self._rng = random.Random()
        self._dtype = self._subject.source
        usable = filter(None, map(partial(seed_sample, probe), islice(identity_mutations(self._subject), 24)))
        chosen = list(islice(usable, self._effort.bases))
        self._lifts = {base.twist.sample: self._lifted(base) for base in chosen[: self._effort.bases // 2 + 1]}
        # Images have layouts and kernels of their own, so they are bases even where OpInfo has no such sample.
        for rank in (4, 5):
            if not any(len(base.shapes[0]) == rank and min(base.shapes[0][1:]) > 1 for base in chosen):
                lifts = (lifts[rank] for lifts in self._lifts.values() if rank in lifts)
                chosen += islice(filter(None, map(partial(seed_sample, probe), lifts)), self._effort.repeats // 2 + 1)
        self._bases = [Reshaper(probe, base).with_dimensions() for base in chosen]

    def _lifted(self, base: SeedSample) -> dict[int, Mutation]:
        reshaper = Reshaper(self._probe, base)
        return {rank: twist for rank in _RANKS[: self._effort.ranks] if (twist := reshaper.at_rank(rank))}

    def twists(self, dtypes: Sequence[str]) -> dict[str, list[Mutation]]:
        kept = within_allowance([case for dtype in dtypes for case in self._all_in(dtype)], self._effort.allowance)
        kept += within_allowance(
            [case for dtype in dtypes for case in self._spiked_in(dtype)], self._effort.allowance / 8
        )
        return {dtype: [case.twist for case in kept if case.dtype == dtype] for dtype in dtypes}

    def _begin(self, dtype: str, elements: int) -> list[SeedSample]:
        """Prepares to plan in a dtype, and gives the bases that the operator takes in it."""
        self._dtype = dtype
        self._seeds = count(zlib.crc32(f"{self._op} {dtype} {self._depth}".encode()) << 20)
        self._rng.seed(next(self._seeds))
        self._levels = Mutators(self._probe, self._op, dtype, self._rng, self._lifts, elements)
        return list(filter(None, map(self._in_dtype, self._bases)))

    def _spiked_in(self, dtype: str) -> Iterator[CostedCase]:
        """Sizes well past the usual thresholds, with values of which single ones matter."""
        if dtype not in self._effort.spiked or self._traits.matrices:
            return
        bases = self._begin(dtype, MOST_ELEMENTS)
        sizes = MODEL_SIZES if self._depth == "deep" else [self._rng.choice(MODEL_SIZES)]
        long = [
            partial(self._levels.long, which, sizes=(size,))
            for size, which in product((*sizes, PAST_16_BITS), range(self._effort.repeats // 2 + 1))
        ]
        # A sum is where a lost element can hide, and one sample's options may leave nothing to sum.
        repeats = 2 if self._traits.kind == "formula" and not self._traits.pointwise else 1
        yield from self._cover(product(long, [self._levels.spiked]), bases, 1, repeats)

    def _all_in(self, dtype: str) -> Iterator[CostedCase]:
        tier = 0 if dtype == self._subject.source else 1 if dtype in _SECOND_TIER else 2
        bases = self._begin(dtype, self._effort.elements)
        if not bases:
            return
        axes = self._axes(bases)
        values, sums = axes["values"], [partial(self._levels.valued, x) for x in ("same_sign", "constant")]
        # A narrow type shows its faults in values and in long sums, so every dtype has its share of those.
        if grids := self._grids(bases):
            shown = grids[: self._effort.repeats]
            yield from self._cover(product(values), shown, 1, repeats=len(shown))
            padded = partial(self._levels.laid_out, "padded", None)
            yield from self._cover(product([padded], values), shown[:1], self._effort.singles[tier])
            if self._depth == "deep":
                for other in ("args", "variant"):
                    yield from self._cover(product(axes[other], values), grids, self._effort.pairs[tier] ** 0.5)
        elif tier < 2 or self._depth == "deep":
            long = [partial(self._levels.long, n) for n in range(2 * self._effort.repeats)]
            long += [partial(self._levels.window, True)] * (0 if self._traits.resamples else self._effort.repeats)
            yield from self._cover(
                product(long, sums), bases, 0.25 if dtype == "int64" or tier == 2 else 1, self._effort.repeats // 2 or 1
            )
            yield from self._cover(product(values), bases, 1 if tier < 2 else 0.5)
        for levels in axes.values():
            yield from self._cover(product(levels), bases, self._effort.singles[tier], self._effort.repeats)
        # Each operand and each dimension on its own, and what a variant writes to or is fed back.
        apart = [partial(self._levels.laid_out, *pair) for pair in product((*HARD_LAYOUTS, "aliased"), range(3))]
        targets = [partial(self._levels.laid_out, layout, TARGET) for layout in (*HARD_LAYOUTS, "aliased")]
        sized = [partial(self._levels.sized, *pair) for pair in product((*_SIZES[: self._effort.sizes], 0), range(4))]
        for cells in (product(apart), product(sized), product(axes["variant"], targets)):
            yield from self._cover(cells, bases, self._effort.singles[tier], self._effort.repeats // 2 + 1)
        crossed = [pair for pair in combinations(axes, 2) if pair != ("shape", "args")]
        pairs = sum(len(axes[first]) * len(axes[second]) for first, second in crossed)
        share = self._effort.pairs[tier] * min(1, self._effort.most_pairs / pairs)
        for first, second in crossed:
            # A layout chooses among kernels, and so do the options, so values meet it on several bases.
            repeats = 3 if (tier, first, second) == (0, "layout", "values") else 1
            yield from self._cover(product(axes[first], axes[second]), bases, share, repeats)

    def errors(self) -> Iterator[Mutation]:
        """Invalid calls. Trying them may corrupt the process, so this must come last."""
        self._rng.seed(self._op)
        for position, base in enumerate(self._bases[: self._effort.bases]):
            mistakes = [*arguments.mistakes(base), *islice(arguments.mixed(base, self._subject.source), 6)]
            for twist in self._rng.sample(mistakes, min(len(mistakes), (4 if position else 24) * self._effort.repeats)):
                refusal = self._probe(twist)
                checked = type(refusal) in (RuntimeError, IndexError, ValueError) and _is_deliberate(str(refusal))
                if checked and self._probe.always_refuses(twist):
                    yield replace(twist, variant="error")

    def _in_dtype(self, base: SeedSample) -> SeedSample | None:
        dtype = getattr(torch, self._dtype)
        if not (dtype.is_floating_point or dtype.is_complex):
            if self._levels.tried_in != self._dtype:
                return None
            zeros = replace(base.twist, values="zeros")
            base = replace(base, twist=replace(base.twist, nonzero=not self._probe.accepts(zeros, self._dtype)))
        return base if self._probe.accepts(base.twist, self._levels.tried_in) else None

    def _grids(self, bases: Sequence[SeedSample]) -> list[SeedSample]:
        """For a pointwise operator: bases with room for many values, in rows that have a body and a tail."""
        shape = (_GRID_ROWS, 128 // getattr(torch, self._dtype).itemsize + 3)
        grids: dict[str, SeedSample] = {}
        for base in bases if self._traits.pointwise else ():
            options = [range(len(base.shapes)), [n for n, x in enumerate(base.shapes) if x == base.shapes[0]]]
            twists = (replace(base.twist, shapes=dict.fromkeys(numbers, shape), shape="grid") for numbers in options)
            for twist in islice(filter(lambda x: self._probe.accepts(x, self._levels.tried_in), twists), 1):
                settings = repr(
                    [x for x in (*base.sample.args, *base.sample.kwargs.values()) if not torch.is_tensor(x)]
                )
                grids.setdefault(
                    settings, replace(base, twist=twist, shapes=self._subject.shapes(twist), outputs=[shape])
                )
        # The one with the fewest options first: it is the function as most people call it.
        return [grids[settings] for settings in sorted(grids, key=len)]

    def _axes(self, bases: Sequence[SeedSample]) -> dict[str, list[Mutator]]:
        """The levels of each axis, in the order in which axes apply."""
        effort, dtype = self._effort, getattr(torch, self._dtype)
        shape: list[Mutator] = [partial(self._levels.sized, size, None) for size in (*_SIZES[: effort.sizes], 0)]
        shape += [partial(self._levels.ranked, rank) for rank in _RANKS[: effort.ranks]]
        shape += [] if self._traits.support else [partial(self._levels.long, None)]
        families: list[Callable[[SeedSample], Iterable[Mutation]]] = [
            arguments.options,
            partial(arguments.scalars, dtype=dtype, traits=self._traits),
            partial(arguments.mixed, dtype=self._dtype),
        ]
        args: list[Mutator] = []
        for family in families if not self._traits.matrices else ():
            listed = {base.twist.sample: list(family(base)) for base in bases}
            most = min(max(map(len, listed.values())), 8 * (effort.repeats + 1))
            args += [partial(self._levels.among, listed, n, most) for n in range(most)]
        if any(arguments.window(base, self._op, self._rng) for base in bases):
            args += [partial(self._levels.window, False)] * effort.windows
        kinds = [] if self._traits.support else hard_kinds(dtype, self._traits)
        return {
            "shape": shape,
            "args": args,
            "variant": [self._levels.out, self._levels.in_place, self._levels.gradient],
            "layout": [partial(self._levels.laid_out, layout, None) for layout in HARD_LAYOUTS],
            "values": [partial(self._levels.valued, kind) for kind in kinds],
        }

    def _cover(
        self, cells: Iterable[Sequence[Mutator]], bases: Sequence[SeedSample], share: float, repeats: int = 1
    ) -> Iterator[CostedCase]:
        """For a share of the cells, twists that have all of a cell's levels, each from another base."""
        for cell in cells:
            # Seeded anew, so that one trial that comes out otherwise cannot change all later cases.
            self._rng.seed(next(self._seeds))
            if self._rng.random() < share:
                made = (self._through(cell, base) for base in self._rng.sample(bases, len(bases)))
                yield from islice(filter(None, made), repeats)

    def _through(self, cell: Sequence[Mutator], base: SeedSample) -> CostedCase | None:
        twist: Mutation | None = base.twist
        for level in cell:
            twist = twist and level(base, twist)
        return estimate_cost(self._probe, base, twist, self._dtype) if twist else None


def _is_deliberate(message: str) -> bool:
    """Whether an error is a check of the arguments, which any device should make too."""
    accidents = ("not implemented for", "INTERNAL ASSERT", "out of bounds", "out of range in self", "allocate")
    return not any(words in message for words in accidents)
