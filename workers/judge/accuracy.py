"""Tells an inaccurate answer from a wrong one. A team may accept `accuracy`, so only a small error gets that reason."""

from __future__ import annotations

import math

import numpy as np

from .measure import Score

# An error that 16-bit intermediates cause is small only up to this share of the answer: bfloat16's epsilon.
_SMALL_SHARE = 2.0**-7


def keeps_half_its_bits(score: Score) -> bool:
    """Whether each failing element has the first half of its significant bits right."""
    miss = score.miss
    if miss.format is None:
        return False
    # A subnormal number has fewer bits than its ULP suggests.
    last_bit = np.minimum(miss.ulp, miss.size * miss.format.eps)
    return bool((miss.distance <= last_bit / math.sqrt(miss.format.eps))[score.failing].all())


def is_small(score: Score) -> bool:
    """Whether each failing element's error is small beside that element, or beside a typical one of its output.

    The second matters where terms cancel: an element near zero may lose all of its own bits to rounding.
    """
    miss = score.miss
    if miss.format is None:
        return False
    typical = np.median(miss.size[miss.size > 0]) if miss.size.any() else 0.0
    share = max(_SMALL_SHARE, math.sqrt(miss.format.eps))
    return bool((miss.distance <= share * np.maximum(miss.size, typical))[score.failing].all())
