"""Other ways to compute the same functions, all of them right."""

import numpy as np
import torch
from rewriting import Rewrites

aten = torch.ops.aten
enabled = Rewrites()


def accumulated(x):
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def is_real(*tensors):
    return all(x.is_floating_point() and x.dtype == tensors[0].dtype and x.numel() for x in tensors)


@enabled.of(aten.sum.default)
def one_by_one_backwards(op, x, dtype=None):
    if dtype or not is_real(x):
        return op(x, dtype=dtype)
    return torch.tensor(np.cumsum(accumulated(x).flatten().flip(0).numpy())[-1]).to(x.dtype)


@enabled.of(aten.cumsum.default)
def by_doubling_steps(op, x, dim, dtype=None):
    result = op(x, dim, dtype=dtype)
    if dtype or not (is_real(x) and x.dim()):
        return result
    sums, step = accumulated(x).movedim(dim, 0), 1
    while step < len(sums):
        sums, step = torch.cat([sums[:step], sums[step:] + sums[:-step]]), 2 * step
    return sums.movedim(0, dim).to(x.dtype)


@enabled.of(aten.mm.default)
def in_two_halves(op, a, b):
    result, half = op(a, b), len(b) // 2
    if not is_real(a, b):
        return result
    a, b = accumulated(a), accumulated(b)
    return (op(a[:, half:], b[half:]) + op(a[:, :half], b[:half])).to(result.dtype)


@enabled.of(aten.exp.default, aten.gelu.default, aten.mean.dim, aten.hypot.default, aten._log_softmax.default)
def in_float64(op, *args, **kwargs):
    tensors = [x for x in args if torch.is_tensor(x)]
    if not is_real(*tensors) or kwargs.get("dtype"):
        return op(*args, **kwargs)
    return op(*(x.double() if torch.is_tensor(x) else x for x in args), **kwargs).to(tensors[0].dtype)


@enabled.of(aten.addcmul.default)
def fused(op, x, a, b, value=1):
    result = op(x, a, b, value=value)
    return (x.double() + value * a.double() * b.double()).to(result.dtype) if is_real(x, a, b) else result


@enabled.of(aten._softmax.default)
def by_a_reciprocal(op, x, dim, half_to_float):
    if not is_real(x):
        return op(x, dim, half_to_float)
    powers = torch.exp2((accumulated(x) - accumulated(x).amax(dim, True)) * 1.4426950408889634)
    return (powers * powers.sum(dim, keepdim=True).reciprocal()).to(x.dtype)


@enabled.of(aten.var.correction)
def in_two_passes(op, x, dim=None, *, correction=None, keepdim=False):
    result = op(x, dim, correction=correction, keepdim=keepdim)
    terms = x.numel() / max(result.numel(), 1) - (1 if correction is None else correction)
    if not is_real(x) or terms <= 0:
        return result
    deviations = accumulated(x) - accumulated(x).mean(dim, True)
    return ((deviations * deviations).sum(dim, keepdim) / terms).to(x.dtype)


@enabled.of(aten.sort.default, aten.topk.default)
def last_of_equals_first(op, x, *args):
    dim = (args[op is aten.topk.default :] or [-1])[0]
    if not x.dim():
        return op(x, *args)
    op(x, *args)
    values, indices = op(x.flip(dim), *args)
    return values, x.shape[dim] - 1 - indices


@enabled.of(aten._linalg_svd.default)
def with_other_signs(op, *args, **kwargs):
    u, s, vh = op(*args, **kwargs)
    return -u, s, -vh


@enabled.of(aten.linalg_qr.default)
def with_a_negated_q(op, *args, **kwargs):
    q, r = op(*args, **kwargs)
    return -q, -r
