"""The private torch APIs that the suites need, apart from OpInfo, which is behind `ops/opinfo.py`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode


class ComputeOpRecorder(TorchDispatchMode):
    """Records each ATen call that is not a view or an allocation, as (op, args, kwargs, outputs)."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        if not func.is_view and not func.name().startswith("aten::empty"):
            self.calls.append((func, args, kwargs or {}, returned))
        return returned


def schema_arguments(overload: Any) -> list[Any]:
    return list(overload._schema.arguments)


def has_cpu_kernel(overload: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "CPU"))


def with_state(module: torch.nn.Module, state: dict[str, torch.Tensor]) -> AbstractContextManager[Any]:
    """What `torch.func.functional_call` does around its call. That function itself refuses a scripted module."""
    return _reparametrize_module(module, state, tie_weights=True)


def aten_schemas(name: str) -> list[Any]:
    return list(torch._C._jit_get_schemas_for_operator(f"aten::{name}"))


def is_core_op(name: str) -> bool:
    """Whether the Core ATen op set has an overload of this name."""
    overloads = (getattr(getattr(torch.ops.aten, name), x.overload_name or "default") for x in aten_schemas(name))
    return any(torch.Tag.core in x.tags for x in overloads)


class ObservingMode(TorchDispatchMode):
    """Shows each ATen call to `observe`, once it has returned."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    def observe(self, func: Any, args: Any, returned: Any) -> None:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        self.observe(func, args, returned)
        return returned

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first use imports torch._dynamo, which takes a second.
        return False


def times_written(tensor: torch.Tensor) -> int:
    """Autograd's count of the in-place ops on a tensor and its views. It keeps none in inference mode."""
    return 0 if tensor.is_inference() else int(tensor._version)


def unset_buffers(module: torch.nn.Module) -> list[str]:
    """The buffers that are registered as None, which `named_buffers` leaves out."""
    return [name for name, buffer in module._buffers.items() if buffer is None]


#: The module of the built-in functions behind `torch.nn.functional`.
NN_BUILTINS = torch._C._nn
#: The hooks that run around every module.
GLOBAL_FORWARD_HOOKS = (
    torch.nn.modules.module._global_forward_pre_hooks,
    torch.nn.modules.module._global_forward_hooks,
)


@dataclass(frozen=True)
class ModeStack:
    """The function modes or the dispatch modes that this thread has entered."""

    depth: Callable[[], int]
    _push: Callable[[Any], None]
    _pop: Callable[[], Any]

    def push(self, modes: Sequence[Any]) -> None:
        for mode in modes:
            self._push(mode)

    def pop_to(self, depth: int) -> list[Any]:
        """Returns the modes in the order in which they were entered."""
        return [self._pop() for _ in range(self.depth() - depth)][::-1]


def _function_modes() -> int:
    # `torch.set_default_device` keeps a mode at the bottom of the stack, which only torch may move.
    return sum(not isinstance(x, DeviceContext) for x in _get_current_function_mode_stack())


_C: Any = torch._C
MODE_STACKS = (
    ModeStack(_function_modes, _C._push_on_torch_function_stack, _C._pop_torch_function_stack),
    ModeStack(
        _C._len_torch_dispatch_stack, _C._push_on_torch_dispatch_stack, partial(_C._pop_torch_dispatch_stack, None)
    ),
)
