"""Deliberately faulty kernels. Each is declared twice: as NAME.faulty, and as its correct twin NAME.right."""

import math

import numpy as np
import torch

import farm

KERNELS = []
VECTOR, MATRIX = farm.tensor("n"), farm.tensor("rows", "cols")
FEW_ROWS = {"rows": farm.size(max=5)}


def twins(name, launch, reference, declared, **options):
    for suffix, fault in (("faulty", 1), ("right", 0)):
        declare = farm.kernel(
            name=f"{name}.{suffix}", reference=reference, inputs=[declared], sources={"opencl": "faulty.cl"}, **options
        )
        KERNELS.append(declare(lambda device, x, fault=fault: launch(device, name, x, np.int32(fault))))


def elementwise(device, name, x, fault, group=16):
    y = device.empty(x.shape, x.dtype)
    device.launch(name, x, y, np.int32(x.size), fault, threads=x.size, group=group)
    return y


def by_row(device, name, x, fault, lanes=1, defines=None):
    rows, cols = x.shape
    y = device.empty(x.shape if "softmax" in name else [rows], x.dtype)
    device.launch(name, x, y, np.int32(cols), fault, threads=rows * lanes, group=lanes, defines=defines)
    return y


def total(device, name, x, fault):
    y = device.zeros([], x.dtype)
    device.launch(name, x, y, fault, threads=x.size, group=1)
    return y


def copy(device, name, x, fault):
    y = device.empty(x.shape, x.dtype)
    layout = np.int32([x.offset, *x.strides]) if x.ndim == 2 else ()
    device.launch(name, x, y, *layout, fault, threads=x.shape, group=(1,) * x.ndim)
    return y


def from_texture(device, name, x, fault):
    texture, y = device.texture(x), device.empty(x.shape, x.dtype)
    images, channels, height, width = texture.nchw
    if fault and x.ndim == 5:
        images, channels = x.shape[0], math.prod(x.shape[1:3])
    device.launch(
        "from_texture", texture, y, np.int32(channels), threads=(width, height, images * channels), group=(1, 1, 1)
    )
    return y


for name in ("overrun", "underrun", "reads_past_end", "dropped_tail", "adds_to_garbage", "clobbered_input"):
    twins(name, elementwise, torch.neg, VECTOR)
for name in ("crashes", "hangs"):
    twins(name, elementwise, torch.neg, farm.tensor("n", generate=lambda shape, rng: rng.random(shape)))
twins(
    "assumes_group_size",
    lambda *args: elementwise(*args, group=None),
    torch.neg,
    VECTOR,
    sizes={"n": farm.size(values=[64, 256])},
)
twins("swallows_nan", elementwise, torch.relu, VECTOR)
twins("rough_exp", elementwise, torch.exp, farm.tensor("n", low=-2, high=2))
twins("gelu", elementwise, lambda x: torch.nn.functional.gelu(x, approximate="tanh"), VECTOR)
twins(
    "missing_barrier",
    lambda device, name, x, fault: by_row(device, name, x, fault, 16, {"FAULT": fault}),
    lambda x: x.sum(1),
    MATRIX,
    sizes=FEW_ROWS,
)
twins("unsynchronised_total", total, lambda x: x.sum(dtype=x.dtype), farm.tensor("n", low=1, high=9), dtypes="int32")
twins("narrow_accumulator", by_row, lambda x: x.sum(1), MATRIX, dtypes="float16", sizes=FEW_ROWS)
for name in ("narrow_index", "skips_one_between_blocks"):
    twins(name, by_row, lambda x: x.sum(1), farm.tensor("rows", "cols", low=0), dtypes="float16", sizes=FEW_ROWS)
twins("softmax_overflow", by_row, lambda x: x.softmax(1), MATRIX, sizes=FEW_ROWS)
twins("unstable_variance", by_row, lambda x: x.var(1, correction=0), MATRIX, sizes=FEW_ROWS)
twins("ignores_strides", copy, torch.clone, MATRIX, layouts="any")
twins("integers_through_float", copy, torch.clone, VECTOR, dtypes="int32")
twins(
    "folds_rank_five_wrongly",
    from_texture,
    torch.clone,
    farm.tensor(..., 3, 2, "w"),
    ranks=range(3, 7),
    sizes={"w": farm.size(max=64)},
)
twins(
    "launches_nothing",
    lambda device, name, x, fault: x if fault else copy(device, "integers_through_float", x, fault),
    torch.clone,
    VECTOR,
    dtypes="int32",
)
