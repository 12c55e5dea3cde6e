"""Chooses an operator's hard cases: each level of each axis, and then the levels of two axes together."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice, product

import torch

from farm import Depth

from ...layouts import HARD_LAYOUTS, OVERLAPPING, applies
from ...values import GRADIENT_KINDS, NOT_FINITE, hard_kinds
from . import arguments
from .bases import Base, Reshaper, base_of, plain_twists
from .sandbox import Crashed
from .subject import Accepted, Prober, Subject
from .twist import TARGET, Twist

#: No input of a hard case has more elements, and no output has more than four times as many.
MOST_ELEMENTS = 1 << 19
_TRIED_UP_TO = 6000

# Around the widths of vectors, warps and work-groups, and channel counts on and off their multiples.
_SIZES = (1, 8, 9, 16, 17, 33, 65, 15, 2, 3, 4, 7, 31, 32, 63, 64, 129, 257, 1025)
_LONG = (65_537, 16_411, 4099, 1031)
_RANKS = (0, 4, 5, 8, 1, 6, 7)
_ONE_PLACE = ("nan", "inf", "neg_inf")
_GRID_ROWS = 127

#: Changes a twist in one axis, or gives None where it cannot.
Level = Callable[[Base, Twist], Twist | None]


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


_EFFORTS = {
    "standard": Effort(3, 7, 4, 16, 150_000, repeats=1, singles=(1, 0.2, 0.06), pairs=(0.025, 0.004, 0.001)),
    "deep": Effort(
        8, len(_SIZES), len(_RANKS), 60, MOST_ELEMENTS, repeats=4, singles=(1, 0.6, 0.3), pairs=(1, 0.15, 0.04)
    ),
}
_SECOND_TIER = ("float16", "bfloat16", "int64")


def quick_twists(subject: Subject, op: str) -> list[Twist]:
    """One layout and one kind of values, which need no trials. Each operator draws others."""
    rng, dtype = random.Random(op), getattr(torch, subject.source)
    traits = subject.model(subject.source).traits
    for twist in islice(plain_twists(subject), 1):
        lead = subject.shapes(twist)[0]
        layouts = [x for x in HARD_LAYOUTS if x not in OVERLAPPING and applies(x, lead, dtype)]
        kinds = [x for x in hard_kinds(dtype, traits) if x not in NOT_FINITE and twist.free and not traits.support]
        valued = [replace(twist, values=kind) for kind in rng.sample(kinds, min(len(kinds), 1))]
        return [replace(twist, layouts={0: rng.choice(layouts)}), *valued]
    return []


class Planner:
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
        usable = filter(None, map(partial(base_of, probe), islice(plain_twists(self._subject), 24)))
        chosen = list(islice(usable, self._effort.bases))
        self._lifts = {base.twist.sample: self._lifted(base) for base in chosen[: self._effort.bases // 2 + 1]}
        # Images have layouts and kernels of their own, so they are bases even where OpInfo has no such sample.
        for rank in (4, 5):
            if not any(len(base.shapes[0]) == rank and min(base.shapes[0][1:]) > 1 for base in chosen):
                lifts = (lifts[rank] for lifts in self._lifts.values() if rank in lifts)
                chosen += islice(filter(None, map(partial(base_of, probe), lifts)), self._effort.repeats // 2 + 1)
        self._bases = [Reshaper(probe, base).with_dimensions() for base in chosen]

    def _lifted(self, base: Base) -> dict[int, Twist]:
        reshaper = Reshaper(self._probe, base)
        return {rank: twist for rank in _RANKS[: self._effort.ranks] if (twist := reshaper.at_rank(rank))}

    def twists(self, dtype: str) -> Iterator[Twist]:
        self._dtype = dtype
        self._rng.seed(f"{self._op} {dtype} {self._depth}")
        tier = 0 if dtype == self._subject.source else 1 if dtype in _SECOND_TIER else 2
        bases = list(filter(None, map(self._in_dtype, self._bases)))
        if not bases:
            return
        axes = self._axes(bases)
        values, sums = axes["values"], [partial(self._valued, x) for x in ("same_sign", "constant")]
        # A narrow type shows its faults in values and in long sums, so every dtype has its share of those.
        if grids := self._grids(bases):
            shown = grids[: self._effort.repeats]
            yield from self._cover(product(values), shown, 1, repeats=len(shown))
            padded = partial(self._laid_out, "padded", None)
            yield from self._cover(product([padded], values), shown[:1], self._effort.singles[tier])
            if self._depth == "deep":
                for other in ("args", "variant"):
                    yield from self._cover(product(axes[other], values), grids, self._effort.pairs[tier] ** 0.5)
        elif tier < 2 or self._depth == "deep":
            long = [partial(self._long, n) for n in range(2 * self._effort.repeats)]
            long += [partial(self._window, True)] * (0 if self._traits.resamples else self._effort.repeats)
            yield from self._cover(product(long, sums), bases, 0.25 if dtype == "int64" else 1 if tier < 2 else 0.25)
            yield from self._cover(product(values), bases, self._effort.singles[tier] ** 0.5)
        for levels in axes.values():
            yield from self._cover(product(levels), bases, self._effort.singles[tier], self._effort.repeats)
        # Each operand on its own, and what a variant writes to or is fed back.
        apart = [partial(self._laid_out, *pair) for pair in product((*HARD_LAYOUTS, "aliased"), range(3))]
        targets = [partial(self._laid_out, layout, TARGET) for layout in (*HARD_LAYOUTS, "aliased")]
        for cells in (product(apart), product(axes["variant"], targets)):
            yield from self._cover(cells, bases, self._effort.singles[tier], self._effort.repeats // 2 + 1)
        for first, second in combinations(axes, 2):
            if (first, second) != ("shape", "args"):
                yield from self._cover(product(axes[first], axes[second]), bases, self._effort.pairs[tier])

    def errors(self) -> Iterator[Twist]:
        """Invalid calls. Trying them may corrupt the process, so this must come last."""
        self._rng.seed(self._op)
        for base in self._bases[: self._effort.bases]:
            mistakes = [*arguments.mistakes(base), *islice(arguments.mixed(base, self._subject.source), 6)]
            for twist in self._rng.sample(mistakes, min(len(mistakes), 5 * self._effort.repeats)):
                refusal = self._probe(twist)
                if type(refusal) in (RuntimeError, IndexError, ValueError) and _is_deliberate(str(refusal)):
                    yield replace(twist, variant="error")

    def _in_dtype(self, base: Base) -> Base | None:
        dtype = getattr(torch, self._dtype)
        if not (dtype.is_floating_point or dtype.is_complex):
            if self._source_of_truth() != self._dtype:
                return None
            zeros = replace(base.twist, values="zeros")
            base = replace(base, twist=replace(base.twist, nonzero=not self._probe.accepts(zeros, self._dtype)))
        return base if self._probe.accepts(base.twist, self._source_of_truth()) else None

    def _source_of_truth(self) -> str:
        """The dtype to try twists in. Where the CPU lacks the case's, other devices may still have it."""
        return self._dtype if self._subject.model(self._dtype).declared_on("cpu") else self._subject.source

    def _grids(self, bases: Sequence[Base]) -> list[Base]:
        """For a pointwise operator: bases with room for many values, in rows that have a body and a tail."""
        shape = (_GRID_ROWS, 128 // getattr(torch, self._dtype).itemsize + 3)
        grids: dict[str, Base] = {}
        for base in bases if self._traits.pointwise else ():
            options = [range(len(base.shapes)), [n for n, x in enumerate(base.shapes) if x == base.shapes[0]]]
            twists = (replace(base.twist, shapes=dict.fromkeys(numbers, shape), shape="grid") for numbers in options)
            for twist in islice(filter(lambda x: self._probe.accepts(x, self._source_of_truth()), twists), 1):
                settings = repr(
                    [x for x in (*base.sample.args, *base.sample.kwargs.values()) if not torch.is_tensor(x)]
                )
                grids.setdefault(
                    settings, replace(base, twist=twist, shapes=self._subject.shapes(twist), outputs=[shape])
                )
        # The one with the fewest options first: it is the function as most people call it.
        return [grids[settings] for settings in sorted(grids, key=len)]

    def _axes(self, bases: Sequence[Base]) -> dict[str, list[Level]]:
        """The levels of each axis, in the order in which axes apply."""
        effort, dtype = self._effort, getattr(torch, self._dtype)
        shape: list[Level] = [partial(self._sized, size) for size in (*_SIZES[: effort.sizes], 0, 0)]
        shape += [partial(self._ranked, rank) for rank in _RANKS[: effort.ranks]]
        shape += [] if self._traits.support else [partial(self._long, None)]
        families: list[Callable[[Base], Iterable[Twist]]] = [
            arguments.options,
            partial(arguments.scalars, dtype=dtype, traits=self._traits),
            partial(arguments.mixed, dtype=self._dtype),
        ]
        args: list[Level] = []
        for family in families if not self._traits.matrices else ():
            listed = {base.twist.sample: list(family(base)) for base in bases}
            most = min(max(map(len, listed.values())), 8 * (effort.repeats + 1))
            args += [partial(self._among, listed, n) for n in range(most)]
        if any(arguments.window(base, self._op, self._rng) for base in bases):
            args += [partial(self._window, False)] * effort.windows
        kinds = [] if self._traits.support else hard_kinds(dtype, self._traits)
        return {
            "shape": shape,
            "args": args,
            "variant": [self._out, self._in_place, self._gradient],
            "layout": [partial(self._laid_out, layout, None) for layout in HARD_LAYOUTS],
            "values": [partial(self._valued, kind) for kind in kinds],
        }

    def _cover(
        self, cells: Iterable[Sequence[Level]], bases: Sequence[Base], share: float, repeats: int = 1
    ) -> Iterator[Twist]:
        """For a share of the cells, twists that have all of a cell's levels, each from another base."""
        for cell in cells:
            if self._rng.random() < share:
                made = (self._through(cell, base) for base in self._rng.sample(bases, len(bases)))
                yield from islice(filter(None, made), repeats)

    def _through(self, cell: Sequence[Level], base: Base) -> Twist | None:
        twist: Twist | None = base.twist
        for level in cell:
            twist = twist and level(base, twist)
        return twist

    def _valid(self, base: Base, twist: Twist) -> Twist | None:
        """The twist, unless the CPU refuses it. One that crashes the CPU is a case worth having."""
        small = twist
        if self._subject.elements(twist) > _TRIED_UP_TO and twist.args != "window":
            small = replace(twist, shapes=base.twist.shapes) if twist.args != "sample" else twist
            if twist.shape in ("resized", "long"):
                small = replace(twist, shapes=base.twist.shapes, arguments=base.twist.arguments)
        tried = self._probe(small, self._source_of_truth())
        if isinstance(tried, Accepted):
            random_alike = not tried.random or self._traits.support
            bounded = all(x.numel() <= 4 * MOST_ELEMENTS for x in tried.tensors)
            return twist if random_alike and bounded else None
        return twist if isinstance(tried, Crashed) else None

    def _fits(self, base: Base, twist: Twist, growth: float) -> bool:
        outputs = max(map(math.prod, base.outputs), default=0) * growth
        return self._subject.elements(twist) <= MOST_ELEMENTS and outputs <= 4 * MOST_ELEMENTS

    def _sized(self, size: int, base: Base, twist: Twist) -> Twist | None:
        for dimension in self._rng.sample(base.dimensions, len(base.dimensions))[:3]:
            fitted = -(-min(size, 65 if self._traits.resamples else size) // dimension.step) * dimension.step
            # Indices that were drawn for a larger tensor would point outside a smaller one.
            indexed = base.indices and not any(number in base.indices for number, _ in dimension.members)
            if fitted == dimension.size or (
                fitted < dimension.size and (indexed or len(base.indices) == 1 < len(dimension.members))
            ):
                continue
            made = replace(base.resized(dimension, fitted, twist), shape="resized" if size else "empty")
            growth = (fitted / dimension.size) ** dimension.degree
            if (
                self._fits(base, made, 8 * growth)
                and self._subject.elements(made) <= MOST_ELEMENTS // 8
                and self._valid(base, made)
            ):
                return made
        return None

    def _long(self, which: int | None, base: Base, twist: Twist) -> Twist | None:
        """One dimension as long as there is room for, with the others as short as they may be."""
        # The dimensions that are reduced come first, and then the innermost.
        order = sorted(base.dimensions, key=lambda x: (x.degree, x.members[0][0], -x.members[0][1]))
        if not order or (which or 0) >= len(order) or self._traits.support or self._traits.resamples:
            return None
        dimension = self._rng.choice(order) if which is None else order[which]
        shrinkage = 1.0
        for other in order if not base.indices else ():
            shorter = base.resized(other, 2, twist)
            if other != dimension and other.size > 2 and other.step == 1 and self._probe.accepts(shorter):
                twist, shrinkage = shorter, shrinkage * (2 / other.size) ** other.degree
        if not self._probe.accepts(base.resized(dimension, 13 * dimension.size, twist)):
            return None
        for size in _LONG:
            fitted = -(-size // dimension.step) * dimension.step
            made = replace(base.resized(dimension, fitted, twist), shape="long")
            affordable = self._subject.elements(made) <= self._effort.elements
            if affordable and self._fits(base, made, 4 * shrinkage * (fitted / dimension.size) ** dimension.degree):
                return made
        return None

    def _ranked(self, rank: int, base: Base, twist: Twist) -> Twist | None:
        lifted = self._lifts.get(twist.sample, {}).get(rank)
        return lifted and self._valid(base, replace(twist, shapes=lifted.shapes, shape="rank"))

    def _among(self, listed: dict[str, list[Twist]], position: int, base: Base, twist: Twist) -> Twist | None:
        choices = listed.get(twist.sample, [])
        if position >= len(choices):
            return None
        # Where there are more choices than levels, chance decides which of them a level stands for.
        chosen = self._rng.choice(choices[position :: 8 * (self._effort.repeats + 1)])
        return self._valid(base, replace(twist, arguments=chosen.arguments, dtypes=chosen.dtypes, args=chosen.args))

    def _window(self, long: bool, base: Base, twist: Twist) -> Twist | None:
        for _ in range(4):
            drawn = arguments.window(base, self._op, self._rng, long)
            if drawn and self._subject.elements(drawn) <= MOST_ELEMENTS and self._valid(base, drawn):
                return drawn
        return None

    def _out(self, base: Base, twist: Twist) -> Twist | None:
        if self._traits.sets_strides:
            return None
        made = (self._valid(base, replace(twist, variant=variant)) for variant in ("out", "aten_out"))
        return next(filter(None, made), None)

    def _in_place(self, base: Base, twist: Twist) -> Twist | None:
        shapes = self._subject.shapes(twist)
        fits = self._subject.in_place and all(math.prod(shapes[0]) >= math.prod(x) for x in shapes)
        return self._valid(base, replace(twist, variant="inplace")) if fits else None

    def _gradient(self, base: Base, twist: Twist) -> Twist | None:
        dtype, traits = getattr(torch, self._dtype), self._traits
        # Where the factors have free signs, so do their gradients.
        undefined = traits.support or traits.bit_level or (traits.invariants and traits.matrices)
        if undefined or not (dtype.is_floating_point or dtype.is_complex) or twist.dtypes:
            return None
        if any(torch.is_tensor(base.sample.args[key]) for key in twist.arguments if isinstance(key, int)):
            return None
        wanted = tuple(
            number
            for number in range(min(len(base.shapes), 6))
            if self._probe.accepts(replace(base.twist, variant="gradient", differentiated=(number,), nonzero=False))
        )
        return self._valid(base, replace(twist, variant="gradient", differentiated=wanted)) if wanted else None

    def _laid_out(self, layout: str, number: int | None, base: Base, twist: Twist) -> Twist | None:
        """The layout for one tensor. With no number: for the first, or for all that can have it."""
        dtype, shapes = getattr(torch, self._dtype), self._subject.shapes(twist)
        writes = twist.variant in ("out", "aten_out")
        if number is None and writes and self._rng.random() < 0.5:
            number = TARGET
        if number == TARGET and twist.variant == "inplace":
            number = 0
        if layout == "aliased":
            return self._aliased(number or 0, base, twist)
        if number == TARGET:
            possible = any(applies(layout, shape, dtype) for shape in base.outputs if twist.shape != "empty")
            wrong = writes and (layout in OVERLAPPING or layout == "conjugate")
            return replace(twist, layouts={TARGET: layout}) if possible and not wrong else None
        written = base.written | ({0} if twist.variant == "inplace" else set())
        able = [
            n
            for n, shape in enumerate(shapes)
            if applies(layout, shape, dtype if n not in base.indices else torch.int64)
            and (layout not in OVERLAPPING or (n in twist.free and n not in written))
            and not (twist.args == "scalar" and n in twist.arguments)
        ]
        chosen = [n for n in able if n == number] if number is not None else able[: self._rng.choice([1, None])]
        if not chosen or self._traits.views:
            return None
        return replace(twist, layouts=dict.fromkeys(chosen, layout))

    def _aliased(self, number: int, base: Base, twist: Twist) -> Twist | None:
        """The first tensor again: as another operand, or as `out=` of a pointwise operator."""
        shapes = self._subject.shapes(twist)
        if number == TARGET:
            fits = self._traits.pointwise and twist.variant == "out" and bool(self._in_place(base, twist))
        else:
            fits = number > 0 and {0, number} <= set(twist.free) - base.written and shapes[0] == shapes[number]
        return replace(twist, layouts={number: "aliased"}) if fits else None

    def _valued(self, kind: str, base: Base, twist: Twist) -> Twist | None:
        if not twist.free or twist.shape == "empty" or self._traits.support or self._converts(base):
            return None
        if twist.variant == "gradient" and kind not in GRADIENT_KINDS:
            return None
        # Beside a float an integer is rounded first, which the reference would not do.
        if "int" in self._dtype and kind != "large" and any("int" not in x for x in twist.dtypes.values()):
            return None
        if kind in (*NOT_FINITE, "zeros") and not self._valid(base, replace(base.twist, values=kind)):
            return None
        own = tuple(n for n in twist.free if n not in twist.dtypes)
        if not self._traits.pointwise and kind in (*NOT_FINITE, "large_mean"):
            # These would drown each other. Mostly the input gets them, and sometimes a weight.
            own = (self._rng.choice(own) if kind in _ONE_PLACE and self._rng.random() < 0.3 else own[0],)
        return replace(twist, values=kind, valued=() if own == twist.free else own)

    def _converts(self, base: Base) -> bool:
        """Whether it turns floats into integers, which C leaves undefined outside their range."""
        tried = self._probe(base.twist, self._source_of_truth())
        outputs = tried.tensors if isinstance(tried, Accepted) else []
        to_integers = any(not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool) for x in outputs)
        return self._traits.kind == "moves" and to_integers and "int" not in self._dtype


def _is_deliberate(message: str) -> bool:
    """Whether an error is a check of the arguments, which any device should make too."""
    accidents = ("not implemented for", "INTERNAL ASSERT", "out of bounds", "out of range in self", "allocate")
    return not any(words in message for words in accidents)
