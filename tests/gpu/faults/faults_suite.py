import numpy as np

import farm

SOURCES = {"cuda": "faults.cu", "metal": "faults.metal"}


def copying(name, step, sources=SOURCES):
    @farm.kernel(name=name, reference=lambda x: x.clone(), sources=sources, inputs=[farm.tensor(100)])
    def launcher(device, x):
        y = device.empty(x.shape, x.dtype)
        device.launch("copy", x, y, np.int64(step), threads=x.size)
        return y

    return launcher


right = copying("right", 0)
overrun = copying("overrun", 1)
# A Mac's GPU need not report a wild write, and it also draws the screen.
wild = copying("wild", 1 << 44, {"cuda": SOURCES["cuda"]})


@farm.kernel(reference=lambda x: x.flip(0), sources=SOURCES, inputs=[farm.tensor(64)])
def staged(device, x):
    y = device.empty(x.shape, x.dtype)
    device.launch("staged", x, y, device.local(256), threads=64, group=64)
    return y
