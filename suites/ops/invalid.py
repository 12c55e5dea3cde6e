"""Tells what is wrong with an invalid call, since a device can be asked to notice only some of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from farm import Call
from farm.authoring.suite import map_leaves


def why_invalid(call: Call) -> Literal["structure", "contents"]:
    """It is its contents if the CPU accepts the same shapes with other values, in memory of their own."""
    fills = (torch.zeros_like, torch.ones_like, _identity)
    return "contents" if any(is_accepted(call, fill) for fill in fills) else "structure"


def is_accepted(call: Call, fill: Callable[[Tensor], Tensor] = torch.clone) -> bool:
    try:
        args, kwargs = map_leaves(lambda x: fill(x) if isinstance(x, Tensor) else x, (call.args, dict(call.kwargs)))
        call.function(*args, **kwargs)
    except Exception:  # noqa: BLE001
        return False
    return True


def _identity(like: Tensor) -> Tensor:
    return torch.eye(*like.shape[-2:], dtype=like.dtype).expand(like.shape).clone()
