"""The kernels that the known-answer test needs."""

import numpy as np

import farm
from farm import Buffer, Device

_SOURCES = {"opencl": "sources/first.cl"}


@farm.kernel(implements="add", sources=_SOURCES, inputs=[farm.tensor("n"), farm.tensor("n")])
def add(device: Device, x: Buffer, y: Buffer, *, alpha: float = 1) -> Buffer:
    if x.shape != y.shape:
        raise farm.Unsupported("it does not broadcast")
    out = device.empty(x.shape, x.dtype)
    device.launch("add", x, y, out, np.float32(alpha), np.int32(x.size), threads=x.size, group=64)
    return out


@farm.kernel(implements="neg", sources=_SOURCES, inputs=[farm.tensor("n")])
def neg(device: Device, x: Buffer) -> Buffer:
    out = device.empty(x.shape, x.dtype)
    device.launch("neg", x, out, np.int32(x.size), threads=x.size, group=64)
    return out


KERNELS = [add, neg]
