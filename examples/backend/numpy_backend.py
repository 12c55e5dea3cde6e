"""A backend that computes a few operators with NumPy.

From this folder: farm run -b numpy -q 'op:add,mul,neg,abs,sqrt dtype:float32' --depth quick
"""

import numpy as np
import torch

import farm

FUNCTIONS = {"add": np.add, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "sqrt": np.sqrt}


class NumPyBackend(farm.Backend):
    # The farm reports all other cases as `unsupported`, and does not call `compute` for them.
    dtypes = ("float32", "float64")
    unsupported_variants = ("gradient", "out", "inplace", "error")

    def compute(self, call: farm.Call) -> torch.Tensor:
        if call.op not in FUNCTIONS:
            raise farm.Unsupported(f"there is no NumPy function for {call.op}")
        if call.kwargs:
            raise farm.Unsupported(f"{call.op} takes no {', '.join(call.kwargs)} here")
        if not all(isinstance(x, torch.Tensor) and x.dtype == getattr(torch, call.dtype) for x in call.args):
            raise farm.Unsupported("NumPy promotes scalars and mixed dtypes differently from torch")
        result = FUNCTIONS[call.op](*(x.numpy() for x in call.args))
        return torch.from_numpy(np.asarray(result))
