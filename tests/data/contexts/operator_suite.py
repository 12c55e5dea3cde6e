"""Operators with faults that only some axes show."""

import torch

import farm

ROWS = [farm.tensor("rows", "cols")]


@farm.operator(reference=lambda x: x.sum(-1), inputs=ROWS)
def ignores_strides(x):
    plain = x.as_strided(x.shape, x.contiguous().stride()) if 0 not in x.stride() else x
    return plain.sum(-1)


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


@farm.operator(reference=lambda x: x * x, inputs=ROWS, gradient=True)
def halves_its_gradient(x):
    return _Square.apply(x)


@farm.operator(reference=torch.neg, inputs=ROWS, out=True, in_place=lambda x: x.contiguous().neg_())
def updates_a_copy(x, out=None):
    return torch.neg(x, out=out)


@farm.operator(reference=torch.neg, inputs=ROWS, devices=["cuda"])
def only_on_a_gpu(x):
    raise AssertionError("it must not be called")


@farm.operator(
    reference=torch.amax,
    cases={
        "gibibyte": torch.full((1, 1, 1, 1), 0.5).expand(1, 16, 4096, 4096),
        "kept": torch.full((2, 3, 4, 4), 0.5, dtype=torch.float16).to(memory_format=torch.channels_last),
        "own": torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
    },
)
def wants_channels_last(x):
    assert x.is_contiguous(memory_format=torch.channels_last)
    return x.amax()
