"""Chooses the samples that hard cases start from, and finds how their shapes can change."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor

from ..opinfo import Sample
from .mutation import Key, Mutation, Shape, arguments_of, keys_of, tensors_of
from .operator import Accepted, Prober, SampledOperator
from .parameters import Parameter, parameters_of
from .roles import converts, free_arguments

_LARGEST_SAMPLE = 5000
_MOST_GUESSES = 32
_MOST_DIMENSIONS = 7
# The sizes of the dimensions that raise a rank. Channels, which come second, are never 1.
_ADDED = (2, 3, 2, 2, 1, 2, 1, 2)


@dataclass(frozen=True)
class Dimension:
    """A size that can change, and every place that must change with it."""

    #: Each as a tensor and one of its dimensions.
    members: tuple[tuple[int, int], ...]
    #: Each as an argument, and a position in it if it is a list.
    entries: tuple[tuple[Key, int | None], ...]
    size: int
    #: It takes only multiples of this.
    step: int = 1
    #: The number of elements in the outputs grows with this power of it.
    degree: int = 1


@dataclass(frozen=True)
class SeedSample:
    twist: Mutation
    sample: Sample
    shapes: Sequence[Shape]
    parameters: dict[str, Parameter]
    #: The tensors that must keep their shape, those that it writes to, and those that hold indices.
    fixed: frozenset[int]
    written: frozenset[int]
    indices: frozenset[int]
    outputs: Sequence[Shape]
    #: How many ATen ops do its work.
    ops: int
    #: Whether an output is sparse.
    sparse: bool
    dimensions: Sequence[Dimension] = ()

    def resized(self, dimension: Dimension, size: int, twist: Mutation | None = None) -> Mutation:
        twist = twist or self.twist
        shapes, arguments = dict(twist.shapes), dict(twist.arguments)
        for number, dim in dimension.members:
            shapes[number] = _with(shapes.get(number, self.shapes[number]), dim, size)
        for key, position in dimension.entries:
            value = arguments.get(key, arguments_of(self.sample)[key])
            arguments[key] = size if position is None else _with(value, position, size)
        return replace(twist, shapes=shapes, arguments=arguments)


def _with(sizes: Sequence[int], position: int, size: int) -> Shape:
    return (*sizes[:position], size, *sizes[position + 1 :])


def identity_mutations(subject: SampledOperator) -> Iterator[Mutation]:
    """A twist that changes nothing for each usable sample, those that add most variety first."""
    source, traits = getattr(torch, subject.source), subject.model(subject.source).traits
    free = free_arguments(subject.samples.values(), source, traits)
    features = {name: _features(sample) for name, sample in subject.samples.items() if _is_usable(sample, source)}
    covered: set[object] = set()
    while features:
        name = max(features, key=lambda name: (len(features[name] - covered), _richness(subject.samples[name])))
        if covered and features[name] <= covered:
            return
        covered |= features.pop(name)
        sample = subject.samples[name]
        pairs = enumerate(zip(keys_of(sample), tensors_of(sample), strict=True))
        drawn = {n: free[key] for n, (key, x) in pairs if key in free and x.dtype == source}
        yield Mutation(name, subject.source, tuple(drawn), tuple(n for n in drawn if drawn[n]))


def _is_usable(sample: Sample, source: torch.dtype) -> bool:
    tensors = tensors_of(sample)
    plain = all(x.layout == torch.strided and 0 < x.numel() <= _LARGEST_SAMPLE for x in tensors)
    return plain and bool(tensors) and not converts(sample, source)


def _features(sample: Sample) -> set[object]:
    """What may send a call down another path. A tensor counts for more the more it has to lay out."""

    def sketch(value: Any) -> object:
        if isinstance(value, Tensor):
            return value.dim(), value.dtype
        if isinstance(value, (list, tuple)):
            return tuple(map(sketch, value[:1])), len(value)
        if isinstance(value, (int, float)) and not isinstance(value, bool):
            return max(-2, min(round(value), 2)) if math.isfinite(value) else repr(value)
        return value if isinstance(value, (bool, str)) else type(value)

    tensors = tensors_of(sample)
    features: set[object] = {(key, sketch(value)) for key, value in arguments_of(sample).items()}
    features |= {("wide", n, k) for n, x in enumerate(tensors[:3]) for k in range(min(_wide_dims(x), 3))}
    return features | {("broadcasts", len({x.shape for x in tensors}) > 1)}


def _wide_dims(tensor: Tensor) -> int:
    return sum(size > 1 for size in tensor.shape)


def _richness(sample: Sample) -> tuple[int, int]:
    tensors = tensors_of(sample)
    return sum(map(_wide_dims, tensors)), -sum(x.numel() for x in tensors)


def seed_sample(probe: Prober, twist: Mutation) -> SeedSample | None:
    """None if the CPU refuses the twist, or answers at random where no property can judge that."""
    subject = probe.subject
    model, tried = subject.model(subject.source), probe(twist)
    if not isinstance(tried, Accepted) or (tried.random and not model.traits.support):
        return None
    sample = subject.samples[twist.sample]
    tensors = tensors_of(sample)
    return SeedSample(
        twist,
        sample,
        subject.shapes(twist),
        parameters_of(model.op, model.function, sample),
        fixed=frozenset(n for n, key in enumerate(keys_of(sample)) if key in model.traits.fixed),
        written=tried.written,
        indices=frozenset(
            n for n, x in enumerate(tensors) if x.dtype in (torch.int32, torch.int64) and n not in twist.free
        ),
        outputs=[tuple(x.shape) for x in tried.tensors],
        ops=probe.ops(twist),
        sparse=tried.sparse,
    )


class Reshaper:
    """Finds by trial which shapes a base can take."""

    def __init__(self, probe: Prober, base: SeedSample) -> None:
        self._probe = probe
        self._base = base
        self._matrices = probe.subject.model(probe.subject.source).traits.matrices
        self._has_meta = probe.infers(base.twist)

    def _accepts(self, twist: Mutation) -> bool:
        return (not self._has_meta or self._probe.infers(twist)) and self._probe.accepts(twist)

    def with_dimensions(self) -> SeedSample:
        base = self._base
        # The last two dimensions of a structured matrix must stay.
        places = [
            (number, dim)
            for number, shape in enumerate(base.shapes)
            for dim in range(len(shape))
            if number not in base.fixed and (not self._matrices or dim < len(base.shapes[0]) - 2)
        ]
        found: list[Dimension] = []
        for place in places[:16]:
            if len(found) < _MOST_DIMENSIONS and not any(place in known.members for known in found):
                measured = map(self._measured, islice(self._guesses(place, places), _MOST_GUESSES))
                found += islice(filter(None, measured), 1)
        return replace(base, dimensions=found)

    def _guesses(self, place: tuple[int, int], places: list[tuple[int, int]]) -> Iterator[Dimension]:
        """In each other argument, one place of the same size may have to follow. The fewest come first, as a rule."""
        base = self._base
        size = base.shapes[place[0]][place[1]]
        alike = [(n, dim) for n, dim in places if base.shapes[n][dim] == size and n != place[0]]
        # Factors and pivots share their batch, and nothing checks that.
        alike = [(n, dim) for n, dim in alike if dim == place[1] or not self._matrices]
        options: list[list[Any]] = [[p for p in alike if p[0] == n] for n in sorted({n for n, _ in alike})[:5]]
        tensors = len(options)
        for key, value in (arguments_of(base.sample) | dict(base.twist.arguments)).items():
            if size > 1 and isinstance(value, (list, tuple)) and all(type(item) is int for item in value):
                options += filter(None, [[(key, n) for n, item in enumerate(value) if item == size]])
            elif type(value) is int and value == size > 2:
                options.append([(key, None)])
        choices = islice(product(*([None, *option] for option in options)), 2000)
        # A size of 1 broadcasts on the meta device, even where a CPU kernel would read past it.
        for choice in sorted(choices, key=lambda choice: choice.count(None), reverse=size > 1 and not self._matrices):
            yield Dimension((place, *filter(None, choice[:tensors])), tuple(filter(None, choice[tensors:])), size)

    def _measured(self, guess: Dimension) -> Dimension | None:
        base, size = self._base, guess.size
        # A size that the sample has elsewhere could be accepted by coincidence.
        factor = 3 if size > 3 else 11
        if not self._accepts(grown := base.resized(guess, factor * size)):
            return None
        after = self._probe(grown)
        assert isinstance(after, Accepted)
        before = max(map(math.prod, base.outputs), default=1)
        growth = max((x.numel() for x in after.tensors), default=1) / max(before, 1)
        # Each output costs as much as thousands of elements, so more of them count as a square.
        degree = 2 if len(after.tensors) > len(base.outputs) else round(math.log(max(growth, 1), factor) - 0.1)
        step = 1 if self._accepts(base.resized(guess, factor * size + 1)) else size
        return replace(guess, step=step, degree=degree) if degree <= 2 else None

    def at_rank(self, rank: int) -> Mutation | None:
        """The base with dimensions added or dropped, at the front or else at the back."""
        base, lead = self._base, self._base.shapes[0]
        more = rank - len(lead)
        if base.fixed or not more or (more < 0 and (base.indices or self._matrices)):
            return None

        def front(shape: Shape) -> Shape:
            return (*_ADDED[:more], *shape) if more > 0 else shape[-more:]

        def back(shape: Shape) -> Shape:
            return (*shape, *_ADDED[:more]) if more > 0 else shape[:more]

        # An index must stay within the dimension that it counts in.
        from_the_back = any(type(x) is int and x < 0 for x in arguments_of(base.sample).values())
        ways = [front] if self._matrices else [front if from_the_back else back] if base.indices else [front, back]
        everything = range(len(base.shapes))
        followers = ([n for n in everything if len(base.shapes[n]) == len(lead)], list(everything), [0])
        for way, numbers in product(ways, dict.fromkeys(map(tuple, followers[1:2] if self._matrices else followers))):
            twist = replace(base.twist, shapes={**base.twist.shapes, **{n: way(base.shapes[n]) for n in numbers}})
            if self._probe.subject.elements(twist) <= 4 * _LARGEST_SAMPLE and self._accepts(twist):
                return replace(twist, shape="rank")
        return None
