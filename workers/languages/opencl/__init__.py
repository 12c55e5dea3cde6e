"""OpenCL C kernels. The limits are those of the specification's "Relative Error as ULPs", for the full profile."""

from farm.authoring.builtin import CORRECTLY_ROUNDED

from ..math_limits import MathLimits

_HALF = {
    CORRECTLY_ROUNDED: "add sub mul fma ceil floor trunc rint round fdim ldexp fmod",
    1: "divide rsqrt",
    1.5: "sqrt",
    2: "cbrt hypot exp exp2 exp10 expm1 log log2 log10 log1p sin cos asin acos sinpi cospi "
    "atan tanh atan2 sinh asinh cosh acosh atanh",
    2.5: "tan",
    4: "pow erf erfc tgamma",
}
_FLOAT = {
    CORRECTLY_ROUNDED: "add sub mul fma ceil floor trunc rint round fdim ldexp fmod",
    2: "rsqrt cbrt log1p",
    2.5: "divide",
    3: "sqrt exp exp2 exp10 expm1 log log2 log10",
    4: "hypot sin cos asin acos sinpi cospi sinh asinh cosh acosh",
    5: "tan atan tanh atanh",
    6: "atan2",
    16: "pow erf erfc tgamma",
}
_DOUBLE = {**_FLOAT, CORRECTLY_ROUNDED: f"{_FLOAT[CORRECTLY_ROUNDED]} divide sqrt"}
MATH_LIMITS = MathLimits({"float16": _HALF, "float32": _FLOAT, "float64": _DOUBLE})
