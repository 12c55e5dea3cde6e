"""The error that each language allows each built-in. docs/math.md says where the figures come from."""

from __future__ import annotations

from farm.authoring import CORRECTLY_ROUNDED

_COLUMNS = (
    ("opencl", "float32"),
    ("opencl", "float16"),
    ("cuda", "float32"),
    ("metal", "float32"),
    ("metal", "float16"),
)
# ULP. CR is correctly rounded, and - is no limit published.
_TABLE = """
add sub mul fma                                | CR   CR   CR  CR  CR
divide                                         | 2.5  1    CR  CR  CR
sqrt                                           | 3    1.5  CR  CR  CR
rsqrt                                          | 2    1    2   CR  CR
cbrt                                           | 2    2    1   -   -
hypot                                          | 4    2    3   -   -
exp exp2 exp10                                 | 3    2    2   4   1
expm1                                          | 3    2    1   -   -
log log2                                       | 3    2    1   4   1
log10                                          | 3    2    2   4   1
log1p                                          | 2    2    1   -   -
pow                                            | 16   4    4   16  -
sin cos asin acos                              | 4    2    2   4   1
tan                                            | 5    2.5  4   6   1
sinpi cospi                                    | 4    2    1   4   1
atan tanh                                      | 5    2    2   5   1
atan2                                          | 6    2    3   6   1
sinh asinh                                     | 4    2    3   4   1
cosh                                           | 4    2    2   4   1
acosh                                          | 4    2    4   4   1
atanh                                          | 5    2    3   5   1
erf                                            | 16   4    2   -   -
erfc                                           | 16   4    4   -   -
tgamma                                         | 16   4    5   -   -
ceil floor trunc rint round fdim ldexp fmod    | CR   CR   CR  CR  CR
"""
_CORRECTLY_ROUNDED_IN_DOUBLE = ("divide", "sqrt")


def _limits(name: str, cells: list[str]) -> dict[tuple[str, str], float]:
    limits = {
        column: CORRECTLY_ROUNDED if cell == "CR" else float(cell)
        for column, cell in zip(_COLUMNS, cells, strict=True)
        if cell != "-"
    }
    double = CORRECTLY_ROUNDED if name in _CORRECTLY_ROUNDED_IN_DOUBLE else limits["opencl", "float32"]
    return {**limits, ("opencl", "float64"): double}


LIMITS = {
    name: _limits(name, cells.split())
    for names, cells in (row.split("|") for row in _TABLE.strip().splitlines())
    for name in names.split()
}
