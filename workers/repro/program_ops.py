"""Describes what is left of a program after shrinking, for findings to group by."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from farm import Call
from farm.authoring import Program
from farm.model.result import ShrunkProgram

from ..invoke import invoke
from ..tensors import InputCopier
from ..torch_internals import PassThroughMode


class _OuterOps(PassThroughMode):
    """Records the ops that a compiler is given. It never meets those inside torch's CPU kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.is_pointwise: dict[str, bool] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_pointwise[func.name().removeprefix("aten::")] = torch.Tag.pointwise in func.tags
        return func(*args, **(kwargs or {}))


def describe(call: Call, program: Program) -> ShrunkProgram:
    """It has the ops of the function alone. Those of its driver and its backward pass would blur which is at fault."""
    recorder = _OuterOps()

    def recorded(*args: Any) -> Any:
        with recorder:
            return program.function(*args)

    with contextlib.suppress(Exception):
        function = partial(program.drive, recorded) if program.drive else recorded
        invoke(replace(call, function=function), InputCopier(torch.clone), contextlib.nullcontext)
    aten = sorted(recorder.is_pointwise)
    return ShrunkProgram(
        source=program.source,
        aten=aten,
        pointwise=[name for name in aten if recorder.is_pointwise[name]],
        features=list(program.features),
        stand_ins=list(program.stand_ins),
    )
