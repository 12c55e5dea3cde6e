"""Drives the CUDA runtime, in a process that has shim/libcuda.cpp for its driver. test_cuda.py starts it."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from farm import Unsupported
from farm.workers.languages.cuda.runtime import CudaRuntime

from .launching import device_for

ECHO = "struct Pair { long a, b; }; __global__ void echo(long *y, void *p, short s, Pair pair) {}"


def main(folder):
    device = device_for(CudaRuntime(torch.device("cpu")), folder, ECHO)
    assert (device.limits.group_shape, device.limits.local_memory) == ((1024, 1024, 64), 100000)
    y, rest = device.empty([11], "int64"), (None, np.int16(-3), struct.pack("qq", 1 << 40, 5))
    device.launch("echo", y, device.local(4), *rest, device.local(60000), threads=(100, 6), group=(32, 2))
    assert device.download(y).tolist() == [4, 3, 1, 32, 2, 1, 60016, 0, -3, 1 << 40, 5]
    device.launch("echo", y, *rest, threads=(7, 3, 5))
    assert np.prod(device.download(y)[:6].numpy().reshape(2, 3), axis=0).tolist() == [7, 3, 5]
    device.check()
    with pytest.raises(Unsupported, match="99,000 are left"):
        device.launch("echo", y, *rest, device.local(99001), threads=1)
    with pytest.raises(Unsupported, match="allows 512 threads"):
        device.launch("echo", y, *rest, threads=1024, group=1024)
    with pytest.raises(Unsupported, match="grid"):
        device.launch("echo", y, *rest, threads=(1, 65536), group=(1, 1))
    with pytest.raises(RuntimeError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        device.launch("echo", None, *rest, threads=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
