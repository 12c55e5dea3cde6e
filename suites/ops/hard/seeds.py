"""Chooses the seed samples that hard cases start from, and finds out how their shapes can change.

For example, in `mm(a, b)` the columns of `a` can grow only together with the rows of `b`. `Reshaper` finds that by
guessing which equal sizes belong together, and probing each guess.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor

from farm.authoring import leaves

from ..opinfo import Sample
from .mutation import Key, Mutation, Shape, arguments_of, keys_of, tensors_of
from .operator import Accepted, Prober, SampledOperator
from .parameters import Parameter, parameters_of
from .roles import free_arguments

# Each guess costs a probe, so these bound a seed's elements, the guesses for each dimension, and the dimensions.
_MAX_ELEMENTS, _MAX_GUESSES, _MAX_DIMENSIONS = 5000, 32, 7
# These bound the places that guessing starts from, the other tensors in a guess, and the guesses that are ranked.
_MAX_PLACES, _MAX_FOLLOWERS, _MAX_RANKED = 16, 5, 2000
# The sizes of the dimensions that raise a rank. Channels, which come second, are never 1.
_ADDED = (2, 3, 2, 2, 1, 2, 1, 2)


@dataclass(frozen=True)
class Dimension:
    """A size that can change, and every place that must change with it."""

    #: The tensor dimensions that have this size, as (tensor, dim).
    members: tuple[tuple[int, int], ...]
    #: The integer arguments that have this size, as (argument, position in its list or None).
    entries: tuple[tuple[Key, int | None], ...]
    size: int
    #: The size must be a multiple of this.
    step: int = 1
    #: The number of output elements grows with this power of the size.
    degree: int = 1

    def round_up(self, size: int) -> int:
        return -(-size // self.step) * self.step


@dataclass(frozen=True)
class SeedSample:
    mutation: Mutation
    sample: Sample
    shapes: Sequence[Shape]
    parameters: dict[str, Parameter]
    #: The tensors that must keep their shape, that the operator writes to, and that hold indices.
    fixed: frozenset[int]
    written: frozenset[int]
    indices: frozenset[int]
    outputs: Sequence[Shape]
    #: How many ATen ops the call runs.
    ops: int
    #: Whether an output is sparse.
    sparse: bool
    dimensions: Sequence[Dimension] = ()

    def reduced_first(self) -> list[Dimension]:
        """The dimensions that are reduced come first, and then the innermost."""
        return sorted(self.dimensions, key=lambda x: (x.degree, x.members[0][0], -x.members[0][1]))

    def resize(self, dimension: Dimension, size: int, mutation: Mutation | None = None) -> Mutation:
        mutation = mutation or self.mutation
        shapes, arguments = dict(mutation.shapes), dict(mutation.arguments)
        for number, dim in dimension.members:
            shapes[number] = _replace_size(shapes.get(number, self.shapes[number]), dim, size)
        for key, position in dimension.entries:
            value = arguments.get(key, arguments_of(self.sample)[key])
            arguments[key] = size if position is None else _replace_size(value, position, size)
        return replace(mutation, shapes=shapes, arguments=arguments)


def _replace_size(sizes: Sequence[int], position: int, size: int) -> Shape:
    return (*sizes[:position], size, *sizes[position + 1 :])


def identity_mutations(operator: SampledOperator) -> Iterator[Mutation]:
    """For each usable sample, a mutation that changes nothing. The sample with most new features comes next."""
    source, traits = getattr(torch, operator.source), operator.traits
    free = free_arguments(operator.samples.values(), source, traits)
    features = {name: _features(sample) for name, sample in operator.samples.items() if is_usable(sample, source)}
    covered: set[object] = set()
    while features:
        name = max(features, key=lambda name: (len(features[name] - covered), richness(operator.samples[name])))
        if covered and features[name] <= covered:
            return
        covered |= features.pop(name)
        sample = operator.samples[name]
        pairs = enumerate(zip(keys_of(sample), tensors_of(sample), strict=True))
        drawn = {n: free[key] for n, (key, x) in pairs if key in free and x.dtype == source}
        yield Mutation(name, operator.source, tuple(drawn), tuple(n for n in drawn if drawn[n]))


def is_usable(sample: Sample, source: torch.dtype) -> bool:
    tensors = tensors_of(sample)
    plain = all(x.layout == torch.strided and 0 < x.numel() <= _MAX_ELEMENTS for x in tensors)
    casts = any(isinstance(x, torch.dtype) and x != source for x in leaves((sample.args, sample.kwargs)))
    return plain and bool(tensors) and not casts


def _features(sample: Sample) -> set[object]:
    """The features that may select another code path. A tensor with more dimensions above 1 has more of them."""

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


def richness(sample: Sample) -> tuple[int, int]:
    tensors = tensors_of(sample)
    return sum(map(_wide_dims, tensors)), -sum(x.numel() for x in tensors)


def seed_sample(probe: Prober, mutation: Mutation) -> SeedSample | None:
    """None if the CPU refuses the mutation, or if the result is random and its distribution is unknown."""
    operator = probe.operator
    template, probed = operator.template(operator.source), probe(mutation)
    if not isinstance(probed, Accepted) or (probed.random and not template.traits.support):
        return None
    sample = operator.samples[mutation.sample]
    integers = (n for n, x in enumerate(tensors_of(sample)) if x.dtype in (torch.int32, torch.int64))
    return SeedSample(
        mutation,
        sample,
        operator.shapes(mutation),
        parameters_of(template.op, template.function, sample),
        fixed=frozenset(n for n, key in enumerate(keys_of(sample)) if key in template.traits.fixed),
        written=probed.written,
        indices=frozenset(n for n in integers if n not in mutation.free),
        outputs=[tuple(x.shape) for x in probed.tensors],
        ops=probe.count_ops(mutation),
        sparse=probed.sparse,
    )


class Reshaper:
    """Finds by probing which shapes a seed can take."""

    def __init__(self, probe: Prober, seed: SeedSample) -> None:
        self._probe = probe
        self._seed = seed
        self._matrices = probe.operator.traits.matrices
        # Meta is slow, and a pointwise CPU kernel checks its shapes itself.
        self._has_meta = not probe.operator.traits.pointwise and probe.meta_accepts(seed.mutation)

    def _accepts(self, mutation: Mutation) -> bool:
        return (not self._has_meta or self._probe.meta_accepts(mutation)) and self._probe.accepts(mutation)

    def with_dimensions(self) -> SeedSample:
        seed = self._seed
        # The last two dimensions of a structured matrix must stay.
        places = [
            (number, dim)
            for number, shape in enumerate(seed.shapes)
            for dim in range(len(shape))
            if number not in seed.fixed and (not self._matrices or dim < len(seed.shapes[0]) - 2)
        ]
        found: list[Dimension] = []
        for place in places[:_MAX_PLACES]:
            if len(found) < _MAX_DIMENSIONS and not any(place in known.members for known in found):
                measured = map(self._measure, islice(self._guesses(place, places), _MAX_GUESSES))
                found += islice(filter(None, measured), 1)
        return replace(seed, dimensions=found)

    def _guesses(self, place: tuple[int, int], places: list[tuple[int, int]]) -> Iterator[Dimension]:
        """Guesses what must change together with `place`: in each other argument, at most one equal size."""
        seed = self._seed
        size = seed.shapes[place[0]][place[1]]
        alike = [(n, dim) for n, dim in places if seed.shapes[n][dim] == size and n != place[0]]
        # Factors and pivots share their batch, and nothing checks that.
        alike = [(n, dim) for n, dim in alike if dim == place[1] or not self._matrices]
        options: list[list[Any]] = [
            [p for p in alike if p[0] == n] for n in sorted({n for n, _ in alike})[:_MAX_FOLLOWERS]
        ]
        tensors = len(options)
        for key, value in (arguments_of(seed.sample) | dict(seed.mutation.arguments)).items():
            if size > 1 and isinstance(value, (list, tuple)) and all(type(item) is int for item in value):
                options += filter(None, [[(key, n) for n, item in enumerate(value) if item == size]])
            elif type(value) is int and value == size > 2:
                options.append([(key, None)])
        choices = islice(product(*([None, *option] for option in options)), _MAX_RANKED)
        # A size of 1 broadcasts on the meta device, even where a CPU kernel would read past it.
        for choice in sorted(choices, key=lambda choice: choice.count(None), reverse=size > 1 and not self._matrices):
            yield Dimension((place, *filter(None, choice[:tensors])), tuple(filter(None, choice[tensors:])), size)

    def _measure(self, guess: Dimension) -> Dimension | None:
        seed, size = self._seed, guess.size
        # A size that the sample has elsewhere could be accepted by coincidence.
        factor = 3 if size > 3 else 11
        if not self._accepts(grown := seed.resize(guess, factor * size)):
            return None
        after = self._probe(grown)
        assert isinstance(after, Accepted)
        before = max(map(math.prod, seed.outputs), default=1)
        growth = max((x.numel() for x in after.tensors), default=1) / max(before, 1)
        # An extra output costs as much as thousands of elements, so it counts as quadratic growth.
        degree = 2 if len(after.tensors) > len(seed.outputs) else round(math.log(max(growth, 1), factor) - 0.1)
        step = 1 if self._accepts(seed.resize(guess, factor * size + 1)) else size
        return replace(guess, step=step, degree=degree) if degree <= 2 else None

    def at_rank(self, rank: int) -> Mutation | None:
        """The seed with dimensions added or dropped at the front, or else at the back."""
        seed, first_shape = self._seed, self._seed.shapes[0]
        more = rank - len(first_shape)
        if seed.fixed or not more or (more < 0 and (seed.indices or self._matrices)):
            return None

        def front(shape: Shape) -> Shape:
            return (*_ADDED[:more], *shape) if more > 0 else shape[-more:]

        def back(shape: Shape) -> Shape:
            return (*shape, *_ADDED[:more]) if more > 0 else shape[:more]

        # An index must stay within the dimension that it counts in.
        from_the_back = any(type(x) is int and x < 0 for x in arguments_of(seed.sample).values())
        ways = [front] if self._matrices else [front if from_the_back else back] if seed.indices else [front, back]
        everything = range(len(seed.shapes))
        followers = ([n for n in everything if len(seed.shapes[n]) == len(first_shape)], list(everything), [0])
        for way, numbers in product(ways, dict.fromkeys(map(tuple, followers[1:2] if self._matrices else followers))):
            shapes = {**seed.mutation.shapes, **{n: way(seed.shapes[n]) for n in numbers}}
            mutation = replace(seed.mutation, shapes=shapes)
            if self._probe.operator.elements(mutation) <= 4 * _MAX_ELEMENTS and self._accepts(mutation):
                return replace(mutation, shape="rank")
        return None
