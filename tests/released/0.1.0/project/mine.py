"""A backend whose `abs` is always wrong."""

import os

import torch


class enabled(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result.add_(int(os.environ["MINE_OFFSET"])) if func is torch.abs else result
