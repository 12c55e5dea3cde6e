"""For each cause in the shipped expectations: one call that shows it, and the right answer without torch."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import mpmath as mp
import numpy as np
import torch

from farm import Call
from farm.authoring.suite import Backward
from farm.suites.generate.layouts import with_layout
from farm.suites.generate.variants import as_aten_out, with_out
from farm.suites.ops import call_of
from tests.workers.judging import op, uniform

F16, BF16, F32, F64, C64 = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64


@dataclass(frozen=True)
class Bug:
    #: Words of the reason that the expectation gives.
    cause: str
    call: Call
    #: An array or a number for each output.
    right: tuple[Any, ...]
    #: Whether torch's float64 has the bug too, which leaves the judge no answer to compare with.
    shared: bool


def bug(cause, call, *right, shared=False):
    return Bug(cause, call, right, shared)


def wide(tensor):
    return tensor.double().numpy()


def full(value, *shape, dtype=F16):
    return torch.full(shape, value, dtype=dtype)


def gradient(call, position, cotangent):
    return replace(call, backward=Backward((position,), (cotangent,)), independent=None)


def formula(cause, name, dtype, operands, function, *options, **keywords):
    """With enough copies of each operand for a vector loop."""
    tensors = [full(x, 64, dtype=dtype) for x in operands]
    with mp.workprec(300):
        answer = function(*(mp.mpmathify(x[0].item()) for x in tensors))
    return bug(cause, op(name, *tensors, *options, **keywords), complex(answer) if dtype.is_complex else float(answer))


def normalised(x, axes):
    """The normalised values, their mean and their inverse deviation."""
    mean, scale = x.mean(axes, keepdims=True), 1 / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    return (x - mean) * scale, mean, scale


def crashes():
    least, minus_one = (full(x, 4, dtype=torch.int32) for x in (-(2**31), -1))
    # Two's complement wraps 2^31 round to this, as torch's own negation does.
    yield bug("least integer", op("div.trunc_rounding", least, minus_one, rounding_mode="trunc"), -(2**31), shared=True)
    empty, ones = torch.empty(0, 2), torch.ones(2)
    call = op("native_batch_norm", empty, ones, ones.clone(), ones.clone(), ones.clone(), False, 0.5, 1e-5)
    yield bug("empty batch", replace(call, backward=Backward((1,), (empty, None, None))), 0, shared=True)


def memory():
    x = uniform(2, 3, 4, 4)
    yield bug("evenly spaced", with_out(op("triu", x), "channels_last"), np.triu(wide(x)))
    call = as_aten_out(op("nn.functional.avg_pool3d", x[None], 1))
    yield bug("as if it were contiguous", with_out(call, "stepped"), wide(x)[None])
    call = as_aten_out(op("native_batch_norm", x, None, None, None, None, True, 0.5, 1e-5))
    y, mean, scale = normalised(wide(x), (0, 2, 3))
    yield bug("order of the contiguous input", with_out(call, "channels_last"), y, mean.ravel(), scale.ravel())
    # The filter weighs three of the four rows by 3, 3 and 1, and the rows alternate.
    rows = uniform(2, 3, 2, 1, low=1)
    call = op("_upsample_bilinear2d_aa", rows.repeat(1, 1, 2, 6), output_size=(2, 3), align_corners=False)
    blend = np.array([[4, 3], [3, 4]]) / 7
    yield bug("neither contiguous nor channels-last", with_out(call, "column_major"), blend @ wide(rows))
    call = as_aten_out(op("nn.functional.binary_cross_entropy", full(0.5, 5, dtype=F32), torch.ones(5)))
    yield bug("unreduced losses", with_out(call, "offset"), math.log(2))
    yield bug("one dimension to transform", with_out(op("fft.ihfft2", x, dim=0), None), np.fft.ihfft(wide(x), axis=0))
    rows = uniform(8, 8)[:1].expand(3, 8)
    yield bug("stride of 0", op("median", rows, dim=0), wide(rows[0]), 1)
    weight = with_layout(uniform(3), "stepped")
    y, mean, scale = normalised(wide(x), (1, 2, 3))
    call = op("native_group_norm", x, weight, None, 2, 3, 16, 1, 1e-5)
    yield bug("weight and the bias are read", call, y * wide(weight)[:, None, None], mean[..., 0, 0], scale[..., 0, 0])
    # Whichever of the two ends is done first, a row of equal elements stays one.
    call = op("nn.functional.pad.circular", full(3, 1, 3, 4, dtype=F32), (4, -1), "circular")
    yield bug("negative pad", call, 3, shared=True)


def aten(function, *args):
    return Call(str(function), "float32", function, args)


def inner_ops():
    ops, x = torch.ops.aten, uniform(4, 5)
    softmax = np.exp(wide(x)) / np.exp(wide(x)).sum(1, keepdims=True)
    for name, right in (("softmax", softmax), ("log_softmax", np.log(softmax))):
        yield bug("as if it were contiguous", with_out(as_aten_out(op(name, x, 1)), "transposed"), right)
    # With aligned corners, the four pixels of the smaller image are the corners of the larger.
    image = uniform(1, 2, 2, 2)
    corners = np.insert(np.insert(wide(image), 1, 0, axis=2), 1, 0, axis=3)
    call = aten(ops.upsample_bicubic2d_backward.default, image, [2, 2], [1, 2, 3, 3], True)
    yield bug("as if it were contiguous", with_out(as_aten_out(call), "channels_last"), corners)
    # Equal keys get equal weights.
    v = with_layout(torch.arange(16.0).view(1, 1, 2, 8), "stepped")
    call = aten(lambda *x: ops._scaled_dot_product_flash_attention_for_cpu(*x)[0], *[torch.zeros(1, 1, 2, 8)] * 2, v)
    yield bug("Flash attention", call, wide(v).mean(2, keepdims=True))
    # The gradient of the bias is the sum of each channel's cotangents.
    given, ones = with_layout(torch.arange(6.0).view(1, 2, 3), "transposed"), torch.ones(1, 1)
    arguments = (given, uniform(1, 2, 3), ones, ones, torch.ones(2), 1, 2, 3, 1, [False, False, True])
    yield bug("backward op of group", aten(lambda *x: ops.native_group_norm_backward(*x)[2], *arguments), [3, 12])
    rows, indices = torch.arange(4.0)[:, None], torch.tensor([1, 0, 2, 0])[::2]
    yield bug("inside embedding_bag", aten(lambda *x: ops._embedding_bag(*x)[0], rows, indices, torch.tensor([0])), 3)


def gradients():
    def derivative(call, *positions):
        backward = Backward(positions, (torch.ones_like(call.args[0]),), is_derivative=True)
        return replace(call, backward=backward, independent=None)

    fives, first = full(5, 3, dtype=F32), torch.tensor([0])
    call = op("scatter_reduce.amax", torch.zeros(2), 0, first, fives, "amax")
    yield bug("short index", derivative(call, 2), [1, 0, 0])
    for name in ("scatter_reduce.amax", "index_reduce.amax"):
        call = op(name, fives[:1], 0, first, fives[:1].clone(), "amax", include_self=False)
        yield bug("still counts as a tie", derivative(call, 0, 2), 0, 1)
    call = aten(lambda x, bound: torch.clamp(x, bound, bound), torch.zeros(1), torch.ones(1))
    yield bug("neither bound", derivative(call, 1), 1)
    call = aten(lambda x: x.var(dim=(), correction=0).expand(2), torch.tensor([1.0, 3.0]))
    yield bug("counts one element", derivative(call, 0), [-2, 2])
    call = aten(lambda x: -torch.segment_reduce(x.repeat(2), "min", lengths=torch.tensor([2])), torch.ones(1))
    yield bug("negative gradient", derivative(call, 0), -1)
    yield bug("is the identity", derivative(op("nn.functional.softshrink", torch.zeros(1), lambd=0.0), 0), 1)


def refusals():
    x, y = uniform(2, 3), with_layout(uniform(3, 4), "transposed")
    yield bug("calls view", op("kron", x, y), np.kron(wide(x), wide(y)))
    x, weight, bias = uniform(2, 3, 3), uniform(4, 3), uniform(4)
    call = with_out(op("nn.functional.linear", x, weight, bias), "column_major")
    yield bug("folded product", call, wide(x) @ wide(weight).T + wide(bias))
    given = with_layout(uniform(4, 2), "misaligned")
    call = gradient(op("view_as_real", torch.ones(4, dtype=C64)), 0, given)
    yield bug("odd offset", call, wide(given) @ [1, 1j])
    x = with_layout(uniform(2, 1, 9, 2, 2), "channels_last_3d")
    yield bug("dimensions of size 1", op("nn.functional.pixel_shuffle", x, 1), wide(x))
    x = with_layout(uniform(1, 2, 3, 65, low=0).to(torch.uint8), "channels_last")
    yield bug("counts positions", op("nn.functional.max_pool2d", x, 1), wide(x))


def formulas():
    def remainder(x, y):
        return Fraction(float(x)) % Fraction(float(y))

    def soft_margin(x, y):
        return mp.log1p(mp.exp(-x * y))

    least, loss = 2.0**-149, "nn.functional.soft_margin_loss"
    yield formula("quotient overflows", "fmod", F32, (2.0**100, 3 * 2.0**-40), remainder)
    yield formula("cosh(89)", "cosh", F32, (89,), mp.cosh)
    yield formula("cosh(89)", "sinh", F32, (89,), mp.sinh)
    yield formula("i0(89)", "i0", F32, (89,), lambda x: mp.besseli(0, x))
    yield formula("i0(89)", "special.i1", F32, (89,), lambda x: mp.besseli(1, x))
    yield formula("Halving", "special.scaled_modified_bessel_k0", F32, (least,), lambda x: mp.besselk(0, x) * mp.exp(x))
    yield formula("Halving", "special.bessel_y1", F32, (2.0**-128,), lambda x: mp.bessely(1, x))
    yield formula("just too soon", "lgamma", F32, (4.06e36,), mp.loggamma)
    yield formula("power of two", "ldexp", F16, (2.0**-7, 16), lambda x, n: x * 2**n)
    yield formula("log1p(exp(-x * y))", loss, F32, (-100, 1), soft_margin, reduction="none")
    yield formula("overflows from 11.1", loss, F16, (-12, 1), soft_margin, reduction="none")
    yield formula("complex formula", "sigmoid", C64, (-255 + 1j,), lambda z: 1 / (1 + mp.exp(-z)))
    pair = (0.9 - 0.005j, 88.19 - 0.007j)
    yield formula("complex formula", "logaddexp", C64, pair, lambda a, b: mp.log(mp.exp(a) + mp.exp(b)))
    yield formula("complex formula", "expm1", C64, (88.78 - 39.79j,), mp.expm1)
    yield formula("taken for 0", "igamma", F32, (least, least), lambda a, x: mp.gammainc(a, 0, x, regularized=True))
    yield formula(
        "For small a", "igammac", F32, (2.186e-10, 0.001372), lambda a, x: mp.gammainc(a, x, regularized=True)
    )
    yield formula("absolute error", "erf", BF16, (2.0**-28,), mp.erf)
    yield formula("7 to 9 digits", "special.bessel_j0", F64, (-5.0634,), lambda x: mp.besselj(0, x))
    yield formula("5 to 8 digits", "special.airy_ai", F64, (-3,), mp.airyai)
    yield formula("near 2 in float32", "special.airy_ai", F32, (2.0821990966796875,), mp.airyai)
    yield formula("trigamma", "polygamma.polygamma_n_1", F64, (1,), lambda x: mp.polygamma(1, x), 1)
    chebyshev = "special.shifted_chebyshev_polynomial_u"
    yield formula("quotient of sines", chebyshev, F32, (6.665e-8, 8), lambda x, n: mp.chebyu(n, 2 * x - 1))
    start, end = full(-0.02j, 64, dtype=C64), full(5924166j, 64, dtype=C64)
    weights = torch.where(uniform(64) < 0, 1.89e-7, 0.9).to(C64)
    a, b, w = (x.numpy().astype(complex) for x in (start, end, weights))
    yield bug("neighbour's weight", op("lerp", start, end, weights), a + w * (b - a))
    call = replace(op("__rdiv__", full(3, 4, dtype=torch.int32), full(1, 4, dtype=F64)), dtype="float64")
    yield bug("reciprocal of an integer", call, 1 / 3)
    call = op("nn.functional.instance_norm", full(4e6 + 1, 1, 1, 1, dtype=F32).expand(1, 1, 3), bias=torch.ones(1))
    yield bug("scales before it subtracts", call, 1)


def narrow_intermediates():
    nn, ones = "nn.functional.", full(1, 5000)
    yield bug("65,536 float16 zeros", op("log_softmax", full(0, 65536), 0), -math.log(65536))
    yield bug("shifted exponentials", op("logsumexp", full(0, 65536), 0), math.log(65536))
    x = torch.tensor([[1000], [1000.5]], dtype=F16)
    call = op(nn + "batch_norm", x, None, None, training=True)
    yield bug("inverse deviation", call, normalised(wide(x), 0)[0])
    call = op(nn + "layer_norm", uniform(5000, 2, dtype=F16), (2,), full(1, 2), full(0, 2))
    yield bug("weight and the bias are summed", gradient(call, 2, full(1, 5000, 2)), 5000)
    call = op(nn + "conv_transpose1d", full(1, 1, 1, 600, dtype=BF16), full(1, 1, 1, 600, dtype=BF16))
    yield bug("Overlapping windows", call, np.convolve(np.ones(600), np.ones(600))[None, None])
    call = op(nn + "conv1d", full(1, 600, 1, 1, dtype=BF16), full(1, 1, 1, 1, dtype=BF16))
    yield bug("windows and batches", gradient(call, 1, full(1, 600, 1, 1, dtype=BF16)), 600)
    yield bug("729 bfloat16", op(nn + "adaptive_avg_pool3d", full(0.625, 1, 9, 9, 18, dtype=BF16), (1, 1, 2)), 0.625)
    call = op(nn + "pad.replicate", full(1, 1, 1), (0, 4999), "replicate")
    yield bug("meet in one element", gradient(call, 0, ones[None]), 5000)
    call = op("index_put", full(0, 1), (torch.zeros(5000, dtype=torch.int64),), ones, accumulate=True)
    yield bug("stops growing at 2048", call, 5000)
    yield bug("Partial products", op("addbmm", full(0, 1, 1), ones[:, None, None], ones[:, None, None]), 5000)
    yield bug("histc counts", op("histc", full(1, 452, dtype=BF16), bins=1, min=0, max=2), 452)
    x, grid = (torch.arange(1000) % 2).to(BF16).view(1, 1, 1, 1000), torch.tensor([[[[0.5, 0]]]], dtype=BF16)
    call = op(nn + "grid_sample", x, grid, align_corners=True)
    yield bug("Coordinates and weights", call, np.interp(0.75 * 999, np.arange(1000), wide(x).ravel()))
    x, y = torch.tensor([1, 129, 130], dtype=BF16), torch.tensor([2, 131, 132], dtype=BF16)
    yield bug("Products or probabilities", op("cross", x, y, 0), np.cross(wide(x), wide(y)))
    call = op(nn + "binary_cross_entropy_with_logits", full(-9, 1, dtype=F32), full(2.0**-9, 1, dtype=BF16))
    yield bug("other dtype has 16 bits", call, 9 * 2.0**-9 + math.log1p(math.exp(-9)))
    call = replace(call_of("linspace", "bfloat16"), args=(-2.0, 1, 50), kwargs={"dtype": BF16})
    yield bug("step is rounded", call, np.linspace(-2, 1, 50))
    yield bug("16-bit thresholds", op("matrix_exp", torch.eye(2, dtype=BF16)), np.eye(2) * math.e)
    x = torch.tensor([300, 0, 0, 0], dtype=F16)
    yield bug("Unreduced losses and norms", op(nn + "mse_loss", x, full(0, 4)), 300**2 / 4)
    call = gradient(op("igamma", full(0.01, 1), full(2.0**-24, 1)), 1, full(2.0**-4, 1))
    a, x = (mp.mpf(x.item()) for x in call.args)
    yield bug("gradient's exponential", call, float(x ** (a - 1) * mp.exp(-x) / mp.gamma(a) / 16))
    x = full(0.03616, 64)
    yield bug("i0e(0.036)", op("special.i0e", x[::2]), float(mp.besseli(0, x[0].item()) / mp.exp(x[0].item())))
    yield bug("factor is rounded to float16", op("renorm", full(60000, 1, 16), 1, 0, 0.5), 0.5 / 16)


BUGS = [*crashes(), *memory(), *inner_ops(), *gradients(), *refusals(), *formulas(), *narrow_intermediates()]
