"""The numbers in the shipped expectations, by arithmetic that shares nothing with torch.

Each test holds whether or not the torch that runs it has the bug.
"""

from fractions import Fraction

import mpmath as mp
import pytest
import torch

from tests.workers.judging import op, outcome

INF, NAN = float("inf"), float("nan")
F16, BF16, F32, F64, C64 = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64

# (operator, dtype, operands, the function, what torch 2.13.0 gives)
BUGS = [
    ("fmod", F32, (2.0**100, 3 * 2.0**-40), lambda x, y: float(Fraction(float(x)) % Fraction(float(y))), NAN),
    ("cosh", F32, (89,), mp.cosh, INF),
    ("sinh", F32, (89,), mp.sinh, INF),
    ("i0", F32, (89,), lambda x: mp.besseli(0, x), INF),
    ("special.i1", F32, (89,), lambda x: mp.besseli(1, x), INF),
    ("special.scaled_modified_bessel_k0", F32, (2.0**-149,), lambda x: mp.besselk(0, x) * mp.exp(x), INF),
    ("special.bessel_y1", F32, (2.0**-128,), lambda x: mp.bessely(1, x), -INF),
    ("lgamma", F32, (4.06e36,), mp.loggamma, INF),
    ("ldexp", F16, (2.0**-7, 16), lambda x, n: x * 2**n, INF),
    ("nn.functional.soft_margin_loss", F32, (-100, 1), lambda x, y: mp.log1p(mp.exp(-x * y)), INF),
    ("sigmoid", C64, (-255 + 1j,), lambda z: 1 / (1 + mp.exp(-z)), complex(NAN, NAN)),
    ("logaddexp", C64, (0.9 - 0.005j, 88.19 - 0.007j), lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), complex(NAN, NAN)),
    ("expm1", C64, (88.78 - 39.79j,), mp.expm1, complex(-INF, -INF)),
    ("igamma", F32, (2.0**-149, 2.0**-149), lambda a, x: mp.gammainc(a, 0, x, regularized=True), 0),
    ("igammac", F32, (2.186e-10, 0.001372), lambda a, x: mp.gammainc(a, x, regularized=True), 1.441e-9),
    ("erf", BF16, (2.0**-28,), mp.erf, 0),
    ("special.bessel_j0", F64, (-5.0634,), lambda x: mp.besselj(0, x), -0.156617),
    ("special.airy_ai", F64, (-3,), mp.airyai, -0.3788142883304339),
    ("polygamma.polygamma_n_1", F64, (1,), lambda x: mp.polygamma(1, x), 1.6449340676383375),
    ("lerp", C64, (-0.02j, 5924166j, 1.89e-7 + 0j), lambda a, b, w: a + w * (b - a), 1j),
]


def call_and_answer(name, dtype, operands, function):
    tensors = [torch.full((64,), x, dtype=dtype) for x in operands]
    with mp.workprec(300):
        answer = function(*(mp.mpmathify(x[0].item()) for x in tensors))
    call = op(name, *tensors, *[1] * ("polygamma" in name), **{"reduction": "none"} if "loss" in name else {})
    return call, torch.full((64,), complex(answer) if dtype.is_complex else float(mp.re(answer)), dtype=dtype)


@pytest.mark.parametrize(("name", "dtype", "operands", "function", "wrong"), BUGS, ids=[bug[0] for bug in BUGS])
def test_the_judge_agrees_with_mpmath(name, dtype, operands, function, wrong):
    call, right = call_and_answer(name, dtype, operands, function)
    assert outcome(call, right) == "pass"
    assert outcome(call, torch.full_like(right, wrong)) in ("values", "accuracy")
