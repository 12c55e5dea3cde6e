"""A math built-in, as the judge needs to know it. docs/math.md gives the rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

#: As a limit: only the nearest number will do, with ties to even and the right sign on a zero.
CORRECTLY_ROUNDED = 0.5


@dataclass(frozen=True, eq=False)
class Builtin:
    """A function's references, and the error that each language allows it."""

    #: On NumPy arrays in the case's dtype, giving float64. Its NaNs and signs of zero are trusted.
    wide: Callable[..., Any]
    #: On Python numbers, giving an mpmath number. It is not asked where `fixed` holds or `wide` is NaN.
    precise: Callable[..., Any]
    #: On the same arrays: where a standard fixes the answer to the bit, as at poles. `wide` is exact there.
    fixed: Callable[..., Any]
    #: ULP, by language and dtype, as published. There is no entry where nothing is.
    limits: Mapping[tuple[str, str], float]
