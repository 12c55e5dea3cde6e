"""The call behind an answer that was computed elsewhere, for `farm.assert_correct`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from farm import Call, Unjudgeable
from farm.authoring import leaves, map_leaves

from .modules import as_reference
from .placement import on_cpu

# The judge needs up to 6 GiB for this many.
_MAX_ELEMENTS = 1 << 26


def dtype_of(tensors: Iterable[Tensor]) -> str:
    """A case's dtype: the narrowest float of 16 bits or more among its tensors, or else that of the first."""
    dtypes = [x.dtype for x in tensors]
    floats = [x for x in dtypes if (x.is_floating_point or x.is_complex) and x.itemsize > 1]
    return str(min(floats, key=lambda x: x.itemsize, default=[*dtypes, torch.float32][0])).removeprefix("torch.")


def call_of(reference: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
    copies: dict[int, Tensor] = {}

    def to_cpu(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            raise Unjudgeable("an argument is a NumPy array, and the judge can only widen tensors")
        return copies.setdefault(id(leaf), leaf.detach().cpu()) if isinstance(leaf, Tensor) else leaf

    if (elements := sum(x.numel() for x in leaves((args, kwargs)) if isinstance(x, Tensor))) > _MAX_ELEMENTS:
        raise Unjudgeable(
            f"its arguments have {elements:,} elements, and the limit is {_MAX_ELEMENTS:,}. Check a slice"
        )
    args, kwargs = map_leaves(to_cpu, (args, dict(kwargs)))
    function = as_reference(reference, {}) if isinstance(reference, nn.Module) else reference
    function = on_cpu(function) if torch.accelerator.is_available() else function
    dtype = dtype_of(x for x in leaves((args, kwargs)) if isinstance(x, Tensor))
    return Call("", dtype, function, args, kwargs, reference=function, custom=True)
