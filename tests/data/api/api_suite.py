"""One small kernel for each thing that `farm.kernel` offers."""

import functools
import struct

import numpy as np
import torch

import farm

kernel = functools.partial(
    farm.kernel,
    sources={"opencl": "api.cl"},
    include="include",
    options={"opencl": ["-D FROM_OPTIONS=2"]},
    defines={"FROM_DEFINES": 3},
    type_macro="T",
)
VECTOR, MATRIX = farm.tensor("n"), farm.tensor("rows", "cols")
ZERO = np.int32(0)


def like(device, x):
    return device.empty(x.shape, x.dtype)


@kernel(
    reference=lambda x, factor: x * int(factor) + 6 - 6,
    inputs=[farm.tensor(..., "n", low=-100, high=100), farm.choice(2, -3)],
    dtypes=["float32", "i32", torch.int64, np.float64],
    ranks=[1, 3, 8],
)
def any_dtype_and_rank(device, x, factor):
    y = like(device, x)
    device.launch("scale", x, y, np.float32(factor), threads=x.size)
    return y


@kernel(reference=lambda x: {"twice": x * 2, "thrice": x * 3}, inputs=[VECTOR])
def named_outputs(device, x):
    outputs = {"thrice": like(device, x), "twice": like(device, x)}
    for y, factor in zip(outputs.values(), (3, 2), strict=True):
        device.launch("by_struct", x, y, struct.pack("if", x.size, factor), None, threads=x.size, group=32)
    return outputs


@kernel(reference=lambda x, *, by: x * by, inputs=[VECTOR], keywords={"by": farm.scalar("float32", low=1, high=2)})
def struct_and_null(device, x, *, by):
    assert isinstance(by, np.float32) and 1 <= by < 2
    y = like(device, x)
    device.launch("by_struct", x, y, struct.pack("if", x.size, by), None, threads=x.size, group=32)
    return y


@kernel(reference=lambda x: (x.sum(1), x.amax(1)), inputs=[MATRIX], promise=farm.Promise(finite_only=True))
def local_memory_and_two_outputs(device, x):
    rows, cols = x.shape
    lanes = min(16, device.limits.group_size)
    sums, maxima = device.empty([rows], x.dtype), device.empty([rows], x.dtype)
    device.launch(
        "sum_and_max", x, sums, maxima, np.int32(cols), device.local(8 * lanes), threads=rows * lanes, group=lanes
    )
    return sums, maxima


@kernel(
    reference=lambda x: x.permute(2, 1, 0),
    inputs=[farm.tensor("a", "b", "c")],
    sizes={"a": farm.size(multiple_of=4, max=8), "b": farm.size(values=[2, 6])},
    where=lambda b, c: c > b,
    traits=farm.Traits(kind="moves"),
)
def three_dimensions(device, x):
    a, b, c = x.shape
    assert a in (4, 8) and b in (2, 6) and c > b and device.sizes == {"a": a, "b": b, "c": c}
    y = device.empty(x.shape[::-1], x.dtype)
    device.launch("reverse_axes", x, y, threads=x.shape)
    return y


@kernel(reference=lambda x: x * x * x, inputs=[VECTOR])
def two_launches_and_one_buffer_twice(device, x):
    y = like(device, x)
    device.launch("multiply", x, ZERO, x, ZERO, y, ZERO, threads=x.size)
    device.launch("multiply", x, ZERO, y, ZERO, y, ZERO, threads=x.size)
    return y


def _multiply_in_place(device, x, y):
    device.launch("multiply", x, ZERO, y, ZERO, x, ZERO, threads=x.size)
    return x


in_place = [
    kernel(name="in_place", reference=torch.mul, inputs=[VECTOR, VECTOR])(_multiply_in_place),
    kernel(name="in_place_reference", reference=torch.Tensor.mul_, inputs=[VECTOR, VECTOR])(_multiply_in_place),
]


@kernel(reference=torch.mul, inputs=[VECTOR, VECTOR])
def one_arena(device, a, b):
    y = like(device, a)
    arena = device.arena(a, b, y, align=64)
    assert 0 < a.offset < b.offset < y.offset and y.offset * y.itemsize % 64 == 0
    device.launch("multiply", *(v for x in (a, b, y) for v in (arena, np.int32(x.offset))), threads=a.size)
    return y


@kernel(reference=torch.clone, inputs=[MATRIX], layouts="any", traits=farm.Traits(kind="moves"))
def any_layout(device, x):
    y = like(device, x)
    device.launch("strided_copy", x, *np.int32([x.offset, *x.strides]), y, threads=x.shape, group=(1, 1))
    return y


@kernel(reference=torch.take, inputs=[VECTOR, farm.tensor(lambda n: 2 * n, dtype="int64", low=0, high="n")])
def indices(device, x, index):
    y = device.empty(index.shape, x.dtype)
    device.launch("take", x, index, y, threads=index.size, group=1)
    return y


BLOCK = np.dtype([("scale", "f4"), ("nibbles", "u1", 4)])


def quantise(x):
    values = x.numpy().reshape(-1, 8)
    blocks = np.zeros(len(values), BLOCK)
    blocks["scale"] = np.abs(values).max(1) / 7
    steps = (np.rint(values / blocks["scale"][:, None]) + 8).astype(np.uint8)
    blocks["nibbles"] = steps[:, ::2] | steps[:, 1::2] << 4
    return blocks.tobytes()


def dequantise(packed):
    blocks = packed.numpy().view(BLOCK)
    steps = np.stack([blocks["nibbles"] & 15, blocks["nibbles"] >> 4], -1).reshape(-1, 8)
    return (blocks["scale"][:, None] * (steps - 8.0)).reshape(-1)


@kernel(
    reference=torch.clone,
    inputs=[farm.tensor("n", pack=quantise, unpack=dequantise)],
    sizes={"n": farm.size(multiple_of=8)},
)
def packed(device, blocks):
    y = device.empty([device.sizes["n"]], "float32")
    device.launch("dequantise", blocks, y, threads=y.size, group=8)
    return y


def _rough_exp(device, x):
    y = like(device, x)
    device.launch("rough_exp", x, y, threads=x.size, group=1)
    return y


SMALL = [farm.tensor("n", low=-1, high=1)]
rough = [
    kernel(name="promised", reference=torch.exp, inputs=SMALL, promise=farm.Promise(ulp=200))(_rough_exp),
    kernel(name="fast_math", reference=torch.exp, inputs=SMALL, fast_math=True)(_rough_exp),
    kernel(name="unpromised", reference=torch.exp, inputs=SMALL)(_rough_exp),
    kernel(name="needs_extension", reference=torch.exp, inputs=SMALL, extensions=["cl_none"])(_rough_exp),
    kernel(name="other_language", reference=torch.exp, inputs=SMALL, sources={"cuda": "api.cl"})(_rough_exp),
]


@kernel(implements="mul", ranks=[1, 2, 3])
def torch_mul(device, a, b):
    if a.shape != b.shape:
        raise farm.Unsupported("it does not broadcast")
    y = like(device, a)
    device.launch("multiply", a, ZERO, b, ZERO, y, ZERO, threads=a.size, group=1)
    return y
