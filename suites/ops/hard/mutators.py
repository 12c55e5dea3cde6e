"""The levels of the axes. Each changes a twist in one way, where the operator allows that."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch

from ...generate.layouts import OVERLAPPING, applies
from ...generate.values import GRADIENT_KINDS, NOT_FINITE
from . import arguments
from .mutation import TARGET, Mutation
from .operator import Accepted, Prober
from .sandbox import Crashed
from .seeds import SeedSample

#: No input of a hard case has more elements, and no output has more than four times as many.
MOST_ELEMENTS = 1 << 19
_TRIED_UP_TO = 6000
_LONG = (65_537, 16_411, 4099, 1031)
_ONE_PLACE = ("nan", "inf", "neg_inf")
#: Changes a twist in one axis, or gives None where it cannot.
Mutator = Callable[[SeedSample, Mutation], Mutation | None]


class Mutators:
    """For one operator in one dtype. Each method is a Level once it has been given its first arguments."""

    def __init__(
        self,
        probe: Prober,
        op: str,
        dtype: str,
        rng: random.Random,
        lifts: Mapping[str, Mapping[int, Mutation]],
        longest: int,
    ) -> None:
        """`lifts` has each sample at other ranks. `longest` is the most elements beside a long dimension."""
        self._probe = probe
        self._subject = probe.subject
        self._op = op
        self._dtype = dtype
        self._traits = probe.subject.model(dtype).traits
        self._rng = rng
        self._lifts = lifts
        self._longest = longest
        #: Where the CPU lacks the dtype, other devices may still have it.
        self.tried_in = dtype if probe.subject.model(dtype).declared_on("cpu") else probe.subject.source

    def _valid(self, base: SeedSample, twist: Mutation) -> Mutation | None:
        """The twist, unless the CPU refuses it. One that crashes the CPU is a case worth having."""
        small = twist
        if self._subject.elements(twist) > _TRIED_UP_TO and twist.args != "window":
            small = replace(twist, shapes=base.twist.shapes) if twist.args != "sample" else twist
            if twist.shape in ("resized", "long"):
                small = replace(twist, shapes=base.twist.shapes, arguments=base.twist.arguments)
        tried = self._probe(small, self.tried_in)
        if isinstance(tried, Accepted):
            random_alike = not tried.random or self._traits.support
            bounded = all(x.numel() <= 4 * MOST_ELEMENTS for x in tried.tensors)
            return twist if random_alike and bounded else None
        return twist if isinstance(tried, Crashed) else None

    def _fits(self, base: SeedSample, twist: Mutation, growth: float) -> bool:
        outputs = max(map(math.prod, base.outputs), default=0) * growth
        return self._subject.elements(twist) <= MOST_ELEMENTS and outputs <= 4 * MOST_ELEMENTS

    def sized(self, size: int, which: int | None, base: SeedSample, twist: Mutation) -> Mutation | None:
        """One of the dimensions, counted from the first tensor's innermost, or any."""
        order = sorted(base.dimensions, key=lambda x: (x.members[0][0], -x.members[0][1]))
        for dimension in self._rng.sample(order, len(order))[:3] if which is None else order[which : which + 1]:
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

    def long(
        self, which: int | None, base: SeedSample, twist: Mutation, sizes: Sequence[int] = _LONG
    ) -> Mutation | None:
        """One dimension at the first of the sizes that there is room for, with the others as short as they may be."""
        # The dimensions that are reduced come first, and then the innermost.
        order = sorted(base.dimensions, key=lambda x: (x.degree, x.members[0][0], -x.members[0][1]))
        if not order or (which or 0) >= len(order) or self._traits.support or self._traits.resamples:
            return None
        dimension = self._rng.choice(order) if which is None else order[which]
        along, (number, dim) = base.parameters.get("dim"), dimension.members[0]
        if which is not None and along and type(along.value) is int and not (number or base.indices):
            # An operator that works along one dimension is pointed at the long one.
            pointed = replace(twist, arguments={**twist.arguments, along.key: dim})
            tried = self._probe(base.resized(dimension, 13 * dimension.size + dimension.step, pointed))
            # One that splits there would have an output for each element.
            twist = pointed if isinstance(tried, Accepted) and len(tried.tensors) <= len(base.outputs) else twist
        shrinkage = 1.0
        for other in (x for x in order if x != dimension and x.step == 1 and not base.indices):
            # One other dimension stays above 1, so that there is more than one row.
            short = 2 if shrinkage == 1 else 1
            if other.size > 1 and self._probe.accepts(shorter := base.resized(other, short, twist)):
                twist, shrinkage = shorter, min(shrinkage * (short / other.size) ** other.degree, 0.999)
        if not self._probe.accepts(base.resized(dimension, 13 * dimension.size + dimension.step, twist)):
            return None
        for size in sizes:
            fitted = -(-size // dimension.step) * dimension.step
            made = replace(base.resized(dimension, fitted, twist), shape="long")
            affordable = self._subject.elements(made) <= self._longest
            if affordable and self._fits(base, made, 4 * shrinkage * (fitted / dimension.size) ** dimension.degree):
                return made
        return None

    def ranked(self, rank: int, base: SeedSample, twist: Mutation) -> Mutation | None:
        lifted = self._lifts.get(twist.sample, {}).get(rank)
        return lifted and self._valid(base, replace(twist, shapes=lifted.shapes, shape="rank"))

    def among(
        self, listed: dict[str, list[Mutation]], position: int, levels: int, base: SeedSample, twist: Mutation
    ) -> Mutation | None:
        choices = listed.get(twist.sample, [])
        if position >= len(choices):
            return None
        # Where there are more choices than levels, chance decides which of them a level stands for.
        chosen = self._rng.choice(choices[position::levels])
        made = replace(twist, arguments=chosen.arguments, dtypes=chosen.dtypes, args=chosen.args)
        return None if made.dtypes and self._converts(made) else self._valid(base, made)

    def window(self, long: bool, base: SeedSample, twist: Mutation) -> Mutation | None:
        for _ in range(4):
            drawn = arguments.window(base, self._op, self._rng, long)
            if drawn and self._subject.elements(drawn) <= MOST_ELEMENTS and self._valid(base, drawn):
                return drawn
        return None

    def out(self, base: SeedSample, twist: Mutation) -> Mutation | None:
        if self._traits.sets_strides:
            return None
        made = (self._valid(base, replace(twist, variant=variant)) for variant in ("out", "aten_out"))
        return next(filter(None, made), None)

    def in_place(self, base: SeedSample, twist: Mutation) -> Mutation | None:
        shapes = self._subject.shapes(twist)
        fits = self._subject.in_place and all(math.prod(shapes[0]) >= math.prod(x) for x in shapes)
        return self._valid(base, replace(twist, variant="inplace")) if fits else None

    def gradient(self, base: SeedSample, twist: Mutation) -> Mutation | None:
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

    def laid_out(self, layout: str, number: int | None, base: SeedSample, twist: Mutation) -> Mutation | None:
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

    def _aliased(self, number: int, base: SeedSample, twist: Mutation) -> Mutation | None:
        """The first tensor again: as another operand, or as `out=` of a pointwise operator."""
        shapes = self._subject.shapes(twist)
        if number == TARGET:
            fits = self._traits.pointwise and twist.variant == "out" and bool(self.in_place(base, twist))
        else:
            fits = number > 0 and {0, number} <= set(twist.free) - base.written and shapes[0] == shapes[number]
        return replace(twist, layouts={number: "aliased"}) if fits else None

    def valued(self, kind: str, base: SeedSample, twist: Mutation) -> Mutation | None:
        if not twist.free or twist.shape == "empty" or self._traits.support or self._converts(base.twist):
            return None
        # Along a dimension of one element nothing is summed or compared.
        along, lead = base.parameters.get("dim"), self._subject.shapes(twist)[0]
        if (
            twist.shape == twist.args == "sample"
            and along
            and type(along.value) is int
            and lead[along.value :][:1] in ((), (1,))
        ):
            return None
        if twist.variant == "gradient" and (
            kind not in GRADIENT_KINDS or (kind == "zeros" and self._traits.invariants)
        ):
            return None
        # Beside a float an integer is rounded first, which the reference would not do.
        if "int" in self._dtype and kind != "large" and any("int" not in x for x in twist.dtypes.values()):
            return None
        if (
            kind.startswith("near")
            and not self._traits.pointwise
            and any(map(torch.is_floating_point, self._outputs(base.twist)))
        ):
            return None
        if kind in (*NOT_FINITE, "zeros") and not self._valid(base, replace(base.twist, values=kind)):
            return None
        own = tuple(n for n in twist.free if n not in twist.dtypes)
        if not self._traits.pointwise and kind in (*NOT_FINITE, "large_mean"):
            # These would drown each other. Mostly the input gets them, and sometimes a weight.
            own = (self._rng.choice(own) if kind in _ONE_PLACE and self._rng.random() < 0.3 else own[0],)
        return replace(twist, values=kind, valued=() if own == twist.free else own)

    def spiked(self, base: SeedSample, twist: Mutation) -> Mutation:
        """With spikes, if its tensors may hold any values."""
        return self.valued("spikes", base, twist) or twist

    def _outputs(self, twist: Mutation) -> list[torch.Tensor]:
        tried = self._probe(twist, self.tried_in)
        return tried.tensors if isinstance(tried, Accepted) else []

    def _converts(self, twist: Mutation) -> bool:
        """Whether it turns floats into integers, which C leaves undefined outside their range."""
        outputs = self._outputs(twist)
        to_integers = any(not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool) for x in outputs)
        return (
            self._traits.kind == "moves"
            and to_integers
            and any("float" in x or "complex" in x for x in (self._dtype, *twist.dtypes.values()))
        )
