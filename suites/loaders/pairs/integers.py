"""Tells integers that are numbers from those that are places, by what the reference does with them.

`x.abs()` computes with its argument, so a candidate has to take negative ones too. `arange(n) < lengths` also takes
negative lengths without an error, but no candidate has to.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from farm.authoring import leaves

from ...torch_internals import ObservingMode


def is_used_as_number(argument: Tensor, call: Callable[[], Any]) -> bool:
    """Whether the answer is computed from it, and it is never a position, a shift count or a Python number."""
    with _Flow(argument) as flow:
        returned = call()
    return not flow.is_place and any(_memory(x) in flow.derived for x in _tensors([returned]))


class _Flow(ObservingMode):
    def __init__(self, argument: Tensor) -> None:
        super().__init__()
        # By storage. Holding a tensor keeps its address from being used again.
        self.derived = {_memory(argument): argument}
        self._positions: dict[int, Tensor] = {}
        self.is_place = False

    def observe(self, func: Any, args: Any, returned: Any) -> None:
        name, given, made = func.overloadpacket.__name__, _tensors(args), _tensors([returned])
        derived, positions = ([x for x in given if _memory(x) in known] for known in (self.derived, self._positions))
        if derived:
            self.derived |= {_memory(x): x for x in made}
            is_count = "shift" in name and any(x is args[1] for x in derived)
            # Once it has become a float or a mask, it is too late to be a place.
            is_whole = any(not (x.is_floating_point() or x.dtype == torch.bool) for x in derived)
            self.is_place |= is_count or not made or (is_whole and bool(positions))
        elif positions or name == "arange":
            self._positions |= {_memory(x): x for x in made}
        elif not name.endswith("_copy") and any(x.is_floating_point() for x in given):
            # Such as those of `argmax` and `sort`.
            self._positions |= {_memory(x): x for x in made if x.dtype == torch.int64}


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in leaves(tree) if isinstance(x, Tensor) and x.layout == torch.strided]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
