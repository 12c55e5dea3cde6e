"""The conditioned budget: what an answer may miss by, given how the problem amplifies rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from farm import Call

from ..outcome import Outcome
from ..tensors import mapped
from . import reference
from .formats import Array, Format, is_inexact, to_array
from .measure import Miss
from .noise import Model, Noise

OUTPUT_ULPS = 2
MOVEMENTS = 4


def _same(one: Array, other: Array) -> Array:
    return np.asarray((one == other) | (np.isnan(one) & np.isnan(other)))


class Budget:
    """Collects how far each output moves under noise of size `epsilon`. It only ever grows.

    `pick` takes from an outcome the tensors that `misses` were measured on.
    """

    def __init__(
        self,
        call: Call,
        misses: Sequence[Miss],
        pick: Callable[[Outcome], Sequence[Tensor]],
        storage: Format,
        epsilon: float,
    ) -> None:
        self._call = call
        self._misses = misses
        self._pick = pick
        self._storage = storage
        self._epsilon = epsilon
        self._movements = [np.zeros(miss.expected.shape) for miss in misses]
        self._intermediate_overflowed = False

    def runs(self, seeds: range, formulas: bool = False) -> Iterator[None]:
        """Reruns the reference with each seed, yielding after each."""
        model = Model(self._storage, self._epsilon, formulas)
        # Under a dispatch mode some ops take another path, so movement is measured from a quiet run.
        origins = self._run(self._call, quiet := Noise(model, None))
        for miss, origin in zip(self._misses, origins if formulas else (), strict=False):
            # Given an infinity, x * a + (b - mean * a) is NaN and (x - mean) * a + b is not. Both are right.
            miss.distance[
                ~np.isfinite(miss.expected) & ~np.isfinite(origin) & _same(miss.observed, origin)
            ] = 0
        for seed in seeds if origins and quiet.followed_a_formula == formulas else ():
            noise = Noise(model, seed)
            moved = self._run(self._call, noise)
            self._intermediate_overflowed |= noise.overflowed
            for largest, origin, values in zip(self._movements, origins, moved, strict=False):
                step = np.abs(np.subtract(values, origin, dtype=np.result_type(origin, np.float64)))
                np.maximum(largest, step, out=largest, where=np.isfinite(step))
            yield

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

    def _allowance(self, miss: Miss, movement: Array) -> Array:
        if miss.format is None:
            return movement + 0.5
        if self._call.traits.normwise:
            extent = max((size for x in (miss.output, *self._call.tensors()) for size in x.shape), default=1)
            movement = movement.max() + self._epsilon * math.sqrt(extent) * miss.size.max()
        underflow = min(miss.format.tiny, torch.finfo(torch.float32).tiny)
        return np.asarray(MOVEMENTS * movement + OUTPUT_ULPS * miss.ulp + underflow)

    def may_overflow(self, miss: Miss, elements: Array) -> bool:
        """Whether a legitimate order of evaluation overflows on the way to these elements."""
        if self._intermediate_overflowed:
            return True
        if self._call.traits.pointwise or miss.format is None:
            return False

        def magnitude(leaf: object) -> object:
            return leaf.abs().to(leaf.dtype) if isinstance(leaf, Tensor) and is_inexact(leaf.dtype) else leaf

        # Adding the terms of one sign first is an order like any other.
        sums = self._run(
            replace(self._call, args=mapped(magnitude, self._call.args)), reference.Transparent()
        )
        limit = max(miss.format.largest, torch.finfo(torch.float32).max)
        return bool(sums) and bool((np.abs(sums[self._misses.index(miss)][elements]) > limit).all())
