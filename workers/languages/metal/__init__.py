"""Metal kernels. The limits are those of the Metal Shading Language Specification, without fast math."""

from farm.authoring.builtin import CORRECTLY_ROUNDED

from ..math_limits import MathLimits

_HALF = {
    CORRECTLY_ROUNDED: "add sub mul fma divide sqrt rsqrt ceil floor trunc rint round fdim ldexp fmod",
    1: "exp exp2 exp10 log log2 log10 sin cos asin acos tan sinpi cospi atan tanh atan2 sinh asinh cosh acosh atanh",
}
_FLOAT = {
    CORRECTLY_ROUNDED: "add sub mul fma divide sqrt rsqrt ceil floor trunc rint round fdim ldexp fmod",
    4: "exp exp2 exp10 log log2 log10 sin cos asin acos sinpi cospi sinh asinh cosh acosh",
    5: "atan tanh atanh",
    6: "tan atan2",
    16: "pow",
}
MATH_LIMITS = MathLimits({"float16": _HALF, "float32": _FLOAT}, may_truncate=True)
