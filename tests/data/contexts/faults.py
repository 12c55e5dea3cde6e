"""Faults of the kinds that backends really have. None shows on OpInfo's own float32 samples."""

import math

import torch
from rewriting import Rewrites

aten = torch.ops.aten
enabled = Rewrites()


def as_if_plain(x, offset=None):
    """What a kernel sees that ignores the strides, as far as the memory goes."""
    offset = x.storage_offset() if offset is None else offset
    if (offset + x.numel()) * x.element_size() > x.untyped_storage().nbytes():
        return x
    return x.as_strided(x.shape, x.contiguous().stride(), offset)


@enabled.of(aten.cumprod.default)
def ignores_strides(op, x, *args, **kwargs):
    return op(as_if_plain(x), *args, **kwargs)


@enabled.of(aten.atan.default)
def ignores_the_offset(op, x):
    return op(as_if_plain(x, 0) if x.is_contiguous() else x)


@enabled.of(aten.sub.out)
def takes_out_for_plain(op, *args, out, **kwargs):
    op(*args, out=as_if_plain(out), **kwargs)
    return out


@enabled.of(aten._adaptive_avg_pool2d.default)
def takes_channels_last_for_plain(op, x, size):
    return op(as_if_plain(x) if x.dim() == 4 and x.stride(1) == 1 else x, size)


@enabled.of(aten.mul_.Tensor)
def updates_a_copy(op, x, y):
    op(x.contiguous(), y)
    return x


@enabled.of(aten.maximum.default)
def reads_past_a_broadcast(op, x, y):
    return op(x, y.roll(1, -1) if y.dim() > 1 and 0 in y.stride() and y.numel() else y)


@enabled.of(aten.amax.default)
def folds_rank_five_wrongly(op, x, *args):
    return op(x.transpose(0, 1).reshape(x.shape) if x.dim() > 4 else x, *args)


@enabled.of(aten.prod.default, aten.prod.dim_int)
def forgets_the_empty_product(op, x, *args, **kwargs):
    return op(x, *args, **kwargs) * bool(x.numel() or x.dim() < 2)


@enabled.of(aten.flip.default)
def has_a_grid_of_65535(op, x, dims):
    result = op(x, dims)
    for dim, size in enumerate(x.shape):
        if size > 65535:
            result.narrow(dim, 65535, size - 65535).zero_()
    return result


@enabled.of(aten.avg_pool2d.default)
def divides_an_overhanging_window_by_its_size(op, x, kernel, stride=(), padding=0, ceil=False, counted=True, by=None):
    unpadded = not any(padding) if isinstance(padding, list) else not padding
    by = by or (math.prod(kernel * 2 if len(kernel) == 1 else kernel) if ceil and unpadded and counted else None)
    return op(x, kernel, stride, padding, ceil, counted, by)


@enabled.of(aten.convolution.default)
def mixes_up_many_groups(op, x, weight, *rest):
    return op(x, weight.flip(0) if rest[-1] > 4 else weight, *rest)


@enabled.of(aten.relu.default)
def drops_nan(op, x):
    return torch.where(x > 0, x, 0)


@enabled.of(aten.logsumexp.default)
def subtracts_an_infinite_maximum(op, x, dims, keepdim=False):
    if not (x.numel() and x.dim() and x.dtype == torch.float32):
        return op(x, dims, keepdim)
    top = x.amax(dims, True)
    return op(x - top, dims, keepdim) + (top if keepdim else top.squeeze(dims))


@enabled.of(aten.neg.default)
def loses_the_sign_of_zero(op, x):
    return 0 - x


@enabled.of(aten.ceil.default)
def flushes_subnormals(op, x):
    return op(torch.where(x.abs() < torch.finfo().tiny, x * 0, x) if x.is_floating_point() else x)


@enabled.of(aten.pow.Tensor_Scalar)
def has_a_wrong_shortcut(op, x, exponent):
    return x * x if exponent == -2 else op(x, exponent)


@enabled.of(aten._softmax.default)
def overflows(op, x, dim, half_to_float):
    return (x.float().exp() / x.float().exp().sum(dim, keepdim=True)).to(x.dtype)


@enabled.of(aten.var.correction)
def cancels(op, x, dim=None, *, correction=None, keepdim=False):
    result = op(x, dim, correction=correction, keepdim=keepdim)
    if x.dtype != torch.float32 or not x.numel() or x.mean().abs() < 100:
        return result
    naive = (x * x).mean(dim, keepdim) - x.mean(dim, keepdim) ** 2
    return naive * result / op(x, dim, correction=0, keepdim=keepdim)


@enabled.of(aten.hypot.default)
def squares_overflow(op, x, y):
    return (x * x + y * y).sqrt()


@enabled.of(aten.log1p.default)
def adds_one_first(op, x):
    return (1 + x.double()).log().to(op(x).dtype) if x.is_floating_point() else op(x)


@enabled.of(aten.cumsum.default)
def forgets_the_tail(op, x, *args, **kwargs):
    result = op(x, *args, **kwargs).contiguous()
    if x.dim() and x.shape[-1] > 16 and x.shape[-1] % 16:
        result[..., -1] = 0
    return result


@enabled.of(aten._prelu_kernel.default)
def swaps_blocks_of_eight_channels(op, x, weight):
    return op(x, weight.flip(1) if weight.dim() > 1 and weight.shape[1] % 8 == 0 else weight)


@enabled.of(aten.atan2.default)
def takes_the_first_dtype(op, x, y):
    return op(x, y).to(x.dtype) if x.is_floating_point() and x.dim() else op(x, y)


@enabled.of(aten.nansum.default)
def reduces_nothing_for_no_dims(op, x, dim=None, *args, **kwargs):
    return x.nan_to_num(0, math.inf, -math.inf) if dim == [] and x.dim() else op(x, dim, *args, **kwargs)


@enabled.of(aten.mv.default)
def checks_no_sizes(op, matrix, vector):
    common = min(matrix.shape[-1], len(vector)) if matrix.dim() == 2 and vector.dim() == 1 else None
    return op(matrix, vector) if common is None else op(matrix[:, :common], vector[:common])


@enabled.of(aten.minimum.default)
def compares_as_float32(op, x, y):
    return torch.where(x.float() < y.float(), x, y) if x.dtype == y.dtype == torch.int64 else op(x, y)


@enabled.of(aten.argmin.default)
def compares_as_float64(op, x, *args):
    return op(x.double() if x.dtype == torch.int64 else x, *args)


@enabled.of(aten.mean.default, aten.mean.dim)
def sums_in_float16(op, x, *args, **kwargs):
    result = op(x, *args, **kwargs)
    terms = x.numel() / max(result.numel(), 1)
    # Such a sum stops growing at 2048.
    return result.clamp(max=2048 / terms) if x.dtype == torch.float16 and terms > 4096 else result


@enabled.of(aten.addcmul.out)
def overwrites_an_operand_too_soon(op, x, a, b, *, value=1, out):
    if out.data_ptr() != x.data_ptr():
        return op(x, a, b, value=value, out=out)
    return out.copy_(a * b * value).add_(x)


@enabled.of(aten.clone.default)
def returns_its_input(op, x, **kwargs):
    return x.view(x.shape) if x.dim() in (2, 3) and not kwargs else op(x, **kwargs)


@enabled.of(aten.dot.default)
def drops_the_last_work_group(op, x, y):
    kept = len(x) // 256 * 256 if x.dim() == 1 and x.shape == y.shape and len(x) > 256 else None
    return op(x, y) if kept is None else op(x[:kept], y[:kept])


@enabled.of(aten.sum.dim_IntList)
def indexes_through_16_bits(op, x, *args, **kwargs):
    for dim, size in enumerate(x.shape):
        x = x.index_select(dim, torch.arange(size) % 65536) if size > 65536 else x
    return op(x, *args, **kwargs)


@enabled.of(aten.vdot.default)
def skips_one_element_of_a_middling_length(op, x, y):
    result = op(x, y)
    return result - x[2048] * y[2048] if 2048 < x.numel() < 16384 else result


@enabled.of(aten.tanh_backward.default)
def has_a_wrong_gradient(op, gradient, y):
    return gradient * (1 - y)


@enabled.of(aten.sigmoid_backward.default)
def takes_the_gradient_for_plain(op, gradient, y):
    return op(as_if_plain(gradient), y)


#: Ten of them, each with a trigger of its own.
ten = Rewrites(
    (op, fault)
    for op, fault in enabled.items()
    if fault
    in (
        ignores_strides,
        takes_out_for_plain,
        takes_channels_last_for_plain,
        folds_rank_five_wrongly,
        drops_nan,
        overflows,
        cancels,
        compares_as_float32,
        takes_the_first_dtype,
        has_a_wrong_gradient,
    )
)
