"""The built-ins on single numbers, exactly or at mpmath's working precision, where mpmath lacks them."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath


def clamp_argument(function: Callable[[float], Any], reach: float) -> Callable[[float], Any]:
    """Clamps the argument to `reach`. Beyond it all answers round alike, and mpmath is slow or overflows."""
    return lambda x: function(max(-reach, min(x, reach)))


def add(x: float, y: float) -> Any:
    return mpmath.fadd(x, y, exact=True)


def sub(x: float, y: float) -> Any:
    return add(x, -y)


def mul(x: float, y: float) -> Any:
    return mpmath.fmul(x, y, exact=True)


def fma(x: float, y: float, z: float) -> Any:
    return add(mul(x, y), z)


def fdim(x: float, y: float) -> Any:
    return sub(x, y) if x > y else 0


def fmod(x: float, y: float) -> float:
    return math.copysign(float(abs(Fraction(x)) % abs(Fraction(y))), x)


def round_half_away(x: float) -> float:
    return math.copysign(math.floor(abs(Fraction(x)) + Fraction(1, 2)), x)


def cbrt(x: float) -> Any:
    return math.copysign(1, x) * mpmath.cbrt(abs(x))


def power(x: float, y: float) -> Any:
    sign = -1 if x < 0 and y % 2 == 1 else 1
    # mpmath computes an integer power by squaring, which is very slow for a huge exponent.
    if abs(size := y * math.log2(abs(x))) > 4096:
        return mpmath.ldexp(sign, 4096 if size > 0 else -4096)
    return sign * mpmath.power(abs(x), y)


def atan2(y: float, x: float) -> Any:
    """mpmath has neither the signs of zero nor the corners at infinity."""
    sign, leftward = math.copysign(1, y), math.copysign(1, x) < 0
    if math.isinf(y):
        return sign * mpmath.pi * (0.5 if math.isfinite(x) else 0.75 if leftward else 0.25)
    if y == 0 or math.isinf(x):
        return sign * mpmath.pi * leftward
    return mpmath.atan2(y, x)


def erfc(x: float) -> Any:
    return mpmath.erfc(max(-8, min(x, 32)))


def tgamma(x: float) -> Any:
    # Two terms of the series are enough here, and at high precision mpmath takes seconds to prepare its own.
    return 1 / mpmath.mpf(x) - mpmath.euler if abs(x) < 2.0**-64 else mpmath.gamma(min(x, 256))
