"""The conditioned budget: what an answer may miss by, given how the problem amplifies rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from farm import Call

from ..dispatch import PassThroughMode
from ..outcome import CallOutputs
from ..tensors import dense
from . import reference
from .formats import Array, Format, is_inexact, to_array, wide_dtype, widened
from .limits import MOVEMENTS, OUTPUT_ULPS
from .measure import Miss, Score, distance
from .noise import FormulasOfIntermediates, NoiseMode, RoundingModel

# Three runs all move an element this many times too little less than once in 30,000 tries.
_FAR = 8


def _same(one: Array, other: Array) -> Array:
    return np.asarray((one == other) | (np.isnan(one) & np.isnan(other)))


def _step(origin: Array, values: Array) -> Array:
    return np.asarray(np.abs(np.subtract(values, origin, dtype=np.result_type(origin, np.float64))))


def _largest_finite(tensor: Tensor) -> float:
    if tensor.dtype in (torch.float32, torch.float64):
        values = dense(tensor).numpy()
        if (largest := max(values.max(), -values.min())) < math.inf:
            return float(largest)
    return float(np.nan_to_num(np.abs(to_array(tensor)), posinf=0).max())


def _with_whole_degree(call: Call) -> Call:
    """Noise moves a polynomial's point, whatever its dtype. It must not turn a degree of 8.0 into one of 7."""
    if not call.traits.tame:
        return call
    args = (
        x.to(torch.int64 if n in call.traits.tame else wide_dtype(x.dtype) if is_inexact(x.dtype) else torch.float64)
        if isinstance(x, Tensor)
        else x
        for n, x in enumerate(call.args)
    )
    return replace(call, args=tuple(args))


def _coordinates(call: Call, output: Tensor) -> Array:
    """For each element of a resampled output, the largest input coordinate that goes into it."""
    image, *grids = call.tensors()
    if grids or output.dim() != image.dim():
        # Coordinates that come as a tensor may point anywhere.
        return np.asarray(float(max(image.shape[2:], default=1)))
    largest = np.ones(output.shape)
    for dim in range(2, output.dim()):
        along = np.arange(1, output.shape[dim] + 1) * (image.shape[dim] / output.shape[dim])
        largest = np.maximum(largest, along.reshape(-1, *[1] * (output.dim() - dim - 1)))
    return largest.ravel()


class Budget:
    """Collects how far each output moves under noise of size `epsilon`. It only ever grows.

    `pick` takes from an outcome the tensors that `misses` were measured on.
    """

    def __init__(
        self,
        call: Call,
        misses: Sequence[Miss],
        pick: Callable[[CallOutputs], Sequence[Tensor]],
        storage: Format,
        epsilon: float,
    ) -> None:
        self._call = call
        self._misses = misses
        self._pick = pick
        self._storage = storage
        self._epsilon = epsilon
        self._movements = [np.zeros(miss.expected.shape) for miss in misses]
        # The elements that rounding alone can turn from a number into none, or the reverse.
        self._unsettled = [np.zeros(miss.expected.shape, bool) for miss in misses]

    def inherit(self, earlier: Budget) -> None:
        """Starts from what was found for the same outputs. How far they move does not depend on the reference."""
        self._movements, self._unsettled = earlier._movements, earlier._unsettled

    def runs(self, seeds: range, formulas: bool = False) -> Iterator[None]:
        """Reruns the reference with each seed, yielding after each."""
        model = RoundingModel(self._storage, self._epsilon, formulas, self._call.traits.pointwise)
        oscillates = self._call.traits.oscillates
        unmoved = _with_whole_degree(self._call) if oscillates else self._call
        # Under a dispatch mode some ops take another path, so movement is measured from a quiet run.
        origins = self._run(unmoved, quiet := NoiseMode(model, None))
        for miss, origin in zip(self._misses, origins if formulas else (), strict=False):
            # Given an infinity, x * a + (b - mean * a) is NaN and (x - mean) * a + b is not. Both are right.
            miss.distance[~np.isfinite(miss.expected) & ~np.isfinite(origin) & _same(miss.observed, origin)] = 0
        for seed in seeds if origins and quiet.followed_a_formula == formulas else ():
            noise, call = NoiseMode(model, seed), unmoved
            # Which of several equal elements gets a gradient is free, so ties are broken before the call.
            if call.backward or oscillates:
                call = reference.with_floats(call, partial(noise.nudged, float(oscillates)))
            moved = self._run(call, noise)
            for n, (origin, values) in enumerate(zip(origins, moved, strict=False)):
                all_finite = bool((step := _step(origin, values)).max() < math.inf)
                np.maximum(self._movements[n], step, out=self._movements[n], where=all_finite or np.isfinite(step))
                # A pointwise operator's inputs are exact, so for it a pole is a pole.
                if not (all_finite or self._call.traits.pointwise):
                    self._unsettled[n] |= np.isfinite(origin) != np.isfinite(values)
            yield
            if seed - seeds.start >= 2 and self._is_hopeless():
                return

    def _is_hopeless(self) -> bool:
        """Whether many elements are so far out that further runs could not matter.

        Where the answer can jump, the next run may always be the one that moves it.
        """
        if self._call.traits.pointwise or self._call.backward or self._call.traits.invariants:
            return False
        return any(
            (miss.distance > self._allowance(miss, _FAR * movement)).sum() >= max(4, movement.size / 200)
            for miss, movement in zip(self._misses, self._movements, strict=True)
            if miss.format
        )

    def _run(self, call: Call, mode: object) -> list[Array]:
        try:
            picked = self._pick(reference.wide(call, lambda: mode))
            arrays = [to_array(picked[miss.position]) for miss in self._misses]
        except Exception:  # noqa: BLE001  (noise can push an input out of the op's domain)
            return []
        return arrays if [a.shape for a in arrays] == [miss.expected.shape for miss in self._misses] else []

    def allowances(self) -> list[Array]:
        """What each element of each output may miss by, from the runs so far."""
        return [self._allowance(*pair) for pair in zip(self._misses, self._movements, strict=True)]

    @cached_property
    def _gain(self) -> float:
        """What a step that underflowed may since have been multiplied by."""
        inputs = () if self._call.traits.pointwise else (x for x in self._call.tensors() if x.numel())
        return max([2.0**10, *(min(_largest_finite(x), 2.0**40) for x in inputs)])

    def _allowance(self, miss: Miss, movement: Array) -> Array:
        if miss.format is None:
            return movement + 0.5
        if self._call.traits.normwise and self._call.traits.resamples:
            # A coordinate's rounding grows with the coordinate, and shifts weight from a pixel to its neighbour.
            resampled = self._call.backward.cotangents[0] if self._call.backward else next(self._call.tensors())
            pixel = max(miss.size.max(), _largest_finite(resampled) if resampled is not None else 0)
            movement = movement + self._epsilon * _coordinates(self._call, miss.output) * pixel
        elif self._call.traits.normwise:
            extent = max((size for x in (miss.output, *self._call.tensors()) for size in x.shape), default=1)
            movement = movement.max() + self._epsilon * math.sqrt(extent) * miss.size.max()
        underflow = min(miss.format.tiny, torch.finfo(torch.float32).tiny) * self._gain
        allowed = OUTPUT_ULPS * miss.ulp
        allowed += MOVEMENTS * movement + underflow
        return allowed

    def excuse_undefined(self) -> None:
        """Where an input is not finite and the reference says NaN, lets other answers that are right stand.

        inf - inf may come out as any infinity. A formula may be written so that it has its limit, as gelu(-inf)
        is 0. And a kernel may skip a term that is zero whatever the input, as padding times a weight is.
        """
        undefined = [np.isnan(miss.expected) & (miss.distance > 0) for miss in self._misses]
        if not any(map(np.any, undefined)):
            return
        for miss, where in zip(self._misses, undefined, strict=True):
            # Complex formulas overflow into NaN even in float64, and C leaves open what NaN and infinity give.
            miss.distance[where & miss.output.is_complex()] = 0
        far = torch.finfo(torch.float32).max * 2.0**20

        def finite(nan: float) -> list[Array]:
            call = reference.with_floats(self._call, lambda x: x.double().nan_to_num(nan, far, -far))
            return self._run(call, PassThroughMode())

        has_infinity = any(bool(widened(x).isinf().any()) for x in self._call.tensors())
        limits = zip(*map(finite, (far, -far, 0.7)), strict=False)
        for miss, where, (limit, *others) in zip(self._misses, undefined, limits, strict=False):
            assert miss.format is not None
            reached = distance(miss.observed, limit, miss.format) <= (np.abs(limit) + 1) * 2.0**-8
            agreed = np.logical_and.reduce([_same(limit, other) for other in others]) & ~np.isnan(limit)
            miss.distance[where & ((agreed & reached) | (np.isinf(miss.observed) & has_infinity))] = 0

    def round_for_real(self) -> None:
        """Adds runs that round each intermediate as its format does. Unlike noise, that can be biased."""
        pointwise = self._call.traits.pointwise
        for formulas in (False, True) if pointwise else (False,):
            model = RoundingModel(self._storage, self._epsilon, formulas, pointwise)
            origins = self._run(self._call, NoiseMode(model, None))
            rounded = self._run(self._call, NoiseMode(replace(model, rounds=True), None))
            for n, (origin, values) in enumerate(zip(origins, rounded, strict=False)):
                step, lost = _step(origin, values), self._mark_lost(n, origin, values)
                np.maximum(self._movements[n], step, out=self._movements[n], where=np.isfinite(step) & ~lost)
        if not pointwise:
            rounded = self._run(self._call, FormulasOfIntermediates(model))
            for n, (origin, values) in enumerate(zip(origins, rounded, strict=False)):
                self._mark_lost(n, origin, values)

    def _mark_lost(self, n: int, origin: Array, rounded: Array) -> Array:
        """Only overflow and underflow take the whole of an element that noise has left steady."""
        kept = _step(origin, rounded) <= np.maximum(np.abs(origin) / 2, MOVEMENTS * self._movements[n])
        lost: Array = ~(_same(origin, rounded) | kept)
        self._unsettled[n] |= lost
        return lost

    def has_no_answer(self, score: Score) -> bool:
        """Whether a legitimate order of evaluation loses each failing element altogether."""
        miss, place = score.miss, self._misses.index(score.miss)
        lost = ~score.failing | self._unsettled[place]
        overflowed = ~np.isfinite(miss.observed) & np.isfinite(miss.expected)
        if not (self._call.traits.pointwise or lost.all()) and miss.format and overflowed.any():
            # Adding the terms of one sign first is an order like any other.
            sums = self._run(reference.with_floats(self._call, torch.abs), PassThroughMode())
            limit = max(miss.format.largest, torch.finfo(torch.float32).max)
            lost |= overflowed & (np.abs(sums[place]) > limit if sums else False)
            # A long product that ends near the top of the range may have passed it on the way.
            lost |= overflowed & self._call.traits.moderate & (miss.size > limit**0.75)
        return bool(lost.all())
