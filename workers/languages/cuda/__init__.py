"""CUDA C++ kernels. The limits are those of the Programming Guide, without fast math."""

from farm.authoring.builtin import CORRECTLY_ROUNDED

from ..math_limits import MathLimits

_FLOAT = {
    CORRECTLY_ROUNDED: "add sub mul fma divide sqrt ceil floor trunc rint round fdim ldexp fmod",
    1: "cbrt expm1 log log2 log1p sinpi cospi",
    2: "rsqrt exp exp2 exp10 log10 sin cos asin acos atan tanh cosh erf",
    3: "hypot atan2 sinh asinh atanh",
    4: "pow tan acosh erfc",
    5: "tgamma",
}
_DOUBLE = {
    CORRECTLY_ROUNDED: _FLOAT[CORRECTLY_ROUNDED],
    1: "rsqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p cosh tanh",
    2: "hypot sin cos tan sinpi cospi asin acos atan atan2 sinh atanh pow erf",
    3: "asinh acosh",
    5: "erfc",
    10: "tgamma",
}
MATH_LIMITS = MathLimits({"float32": _FLOAT, "float64": _DOUBLE}, from_rounded=True)
