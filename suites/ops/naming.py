"""Names a sample by its structure."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from farm import layout_of

from .opinfo import Sample

_LONGEST = 120
_LONGEST_FLOAT = 6


def structures(samples: Sequence[Sample], dtype: torch.dtype) -> Iterator[str]:
    """A distinct name for each sample, such as `t5x10+t10+alpha=2`. Equal ones get `@2`, `@3` and so on."""
    seen: Counter[str] = Counter()
    for sample in samples:
        parts = [_spell(argument, dtype) for argument in sample.args]
        parts += [f"{key}={_spell(x, dtype)}" for key, x in sample.kwargs.items() if key != "device"]
        name = "+".join(parts)
        if len(name) > _LONGEST:
            name = f"{name[: _LONGEST - 10]}..{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        # Queries ignore letter case, so names may not differ in that alone.
        seen[name.lower()] += 1
        yield name if seen[name.lower()] == 1 else f"{name}@{seen[name.lower()]}"


def _spell(value: Any, dtype: torch.dtype) -> str:
    if isinstance(value, Tensor):
        notes = [] if value.dtype == dtype else [_spell(value.dtype, dtype)]
        notes += [] if (layout := layout_of(value)) == "contiguous" else [layout]
        return ".".join(["t" + "x".join(map(str, value.shape)), *notes])
    if isinstance(value, (list, tuple)):
        return "_".join(_spell(item, dtype) for item in value) or "empty"
    if isinstance(value, slice):
        return "..".join("" if end is None else str(end) for end in (value.start, value.stop))
    if isinstance(value, complex):
        return "complex"
    if isinstance(value, float):
        # A long number was drawn at random, and so is a value and not structure.
        return repr(value).replace("+", "") if len(repr(value)) <= _LONGEST_FLOAT else "float"
    if value is None or isinstance(value, (int, str, torch.dtype, torch.memory_format, torch.layout)):
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", str(value).removeprefix("torch.").replace("->", "-to-"))
    return type(value).__name__
