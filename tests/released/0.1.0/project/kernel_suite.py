import numpy as np

import farm


@farm.kernel(
    reference=lambda x, by: x * by,
    sources={"opencl": "scale.cl"},
    inputs=[farm.tensor("n"), farm.choice(0.5, 3.0)],
    dtypes=["float32"],
    promise=farm.Promise(ulp=1),
)
def scale(device, x, by):
    y = device.empty(x.shape, x.dtype)
    device.launch("scale", x, y, np.float32(by), threads=x.shape)
    return y
