"""Calls with answers that any working device gets exactly. They need no reference."""

from __future__ import annotations

import contextlib

import torch

from farm import Call, Unsupported

from .backends.base import Backend
from .judge import is_lacking
from .outcome import Bypassed, describe_error

_NUMBERS = list(range(-30, 37))


def _call(op: str, *operands: list[int]) -> Call:
    return Call(op, "float32", getattr(torch, op), tuple(torch.tensor(x, dtype=torch.float32) for x in operands))


def known_answers() -> list[tuple[Call, list[int]]]:
    return [
        (_call("add", _NUMBERS, [n * n for n in _NUMBERS]), [n + n * n for n in _NUMBERS]),
        (_call("neg", _NUMBERS), [-n for n in _NUMBERS]),
        (_call("sum", _NUMBERS), [sum(_NUMBERS)]),
    ]


def run_self_test(backend: Backend) -> str:
    """What the device gets wrong, or nothing. It need not have every operator, but must have one."""
    answered = False
    for call, right in known_answers():
        try:
            (output,) = backend.run(call, contextlib.nullcontext).outputs
        except (Unsupported, Bypassed):
            continue
        except Exception as error:  # noqa: BLE001
            if is_lacking(error):
                continue
            return f"it failed the known-answer test: {call.op} raised {describe_error(error)}"
        if output is not None and output.is_meta:
            output = torch.tensor(right if output.numel() == len(right) else [])
        found = [] if output is None else output.flatten().tolist()
        if found != right:
            return f"it failed the known-answer test: {call.op} began {found[:4]}, for {right[:4]}"
        answered = True
    return "" if answered else "it failed the known-answer test: it has none of add, neg and sum in float32"
