"""An out-of-tree torch device, `toy`, written in Python. It stands in for no real hardware.

Its tensors wrap CPU ones. It lacks `cos`, gets `sin` wrong, and is ruined for good by `tan`.
"""

import types
import warnings

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("toy")
_state = types.SimpleNamespace(ruined=False)


class ToyTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device="toy:0"
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if _state.ruined or func is aten.tan.default:
            _state.ruined = True
            raise RuntimeError("toy error: an illegal memory access was encountered")
        if func is aten.cos.default:
            raise NotImplementedError("Could not run 'aten::cos' with arguments from the 'toy' backend.")
        if func is aten.cosh.default:
            warnings.warn("The operator 'aten::cosh' will fall back to run on the CPU. It is slow.", stacklevel=1)
        plain, options = tree_map(lambda x: x.held if isinstance(x, ToyTensor) else x, (args, kwargs or {}))
        leaves_device = options.pop("device", torch.device("toy")).type == "cpu"
        result = (aten.sinh.default if func is aten.sin.default else func)(*plain, **options)
        if func._schema.is_mutable:
            return args[0]
        return result if leaves_device else tree_map(lambda x: cls(x) if isinstance(x, torch.Tensor) else x, result)


_library = torch.library.Library("aten", "IMPL")
_library.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: ToyTensor(torch.empty_strided(size, stride, dtype=dtype)),
    "PrivateUse1",
)
_library.impl(
    "empty.memory_format", lambda size, dtype=None, **_: ToyTensor(torch.empty(size, dtype=dtype)), "PrivateUse1"
)
