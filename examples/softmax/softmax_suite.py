import numpy as np

import farm


@farm.kernel(
    reference=lambda x: x.softmax(-1),  # called with torch tensors
    sources={"opencl": "softmax.cl", "cuda": "softmax.cu", "metal": "softmax.metal"},
    inputs=[farm.tensor("rows", "cols")],  # the farm sweeps named sizes, and the values
    dtypes=["float32"],
)
def softmax(device, x):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    device.launch("softmax", x, y, np.int32(rows), np.int32(cols), threads=(rows,))
    return y
