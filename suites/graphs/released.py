"""The programs of release 0.1.0, whose ids stored runs and expectations hold.

An id such as `t2x3/t.a+twice.v1/program` spells the inputs' shape and each step with its operands. released.txt lists
the ids of each group, in the order in which the depths add them.
"""

import math
import zlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np
import torch

from farm import Case, Depth, Group

from ..generate.cases import input_rng, name_of, new_case
from .graph import Argument, Graph, Step
from .shrink import Instance

#: The first item of their recipes.
TAG = "released"
# How many programs each op has in float32. The other dtypes have a third as many.
_PROGRAMS = {"quick": 2, "standard": 9, "deep": 48}
_ROUNDING_OPS = ("sigmoid", "mean", "var", "softmax")
# A program has at most four steps, so these numbers are not those of a value.
_INPUTS = {"a": "x8", "b": "x9"}
_STEPS: dict[str, tuple[str, str]] = {
    "t": ("transpose", "{v} = {x}.transpose(0, -1)"),
    "step2": ("slice", "{v} = {x}[..., ::2]"),
    "from1": ("slice", "{v} = {x}[1:]"),
    "whole": ("slice", "{v} = {x}[:]"),
    "column": ("select", "{v} = {x}.select(-1, 1)"),
    "rotate": ("permute", "{v} = {x}.permute(*range(1, {x}.dim()), 0)"),
    "expand": ("expand", "{v} = {x}.expand(2, *{x}.shape)"),
    "diagonal": ("diagonal", "{v} = {x}.diagonal(1)"),
    "flat": ("view", "{v} = {x}.view(-1)"),
    "reshape": ("reshape", "{v} = {x}.reshape({x}.shape[::-1])"),
    "unfold": ("unfold", "{v} = {x}.unfold(-1, 2, 1)"),
    "half": ("split", "{v} = {x}.split(2, -1)[1]"),
    "twice": ("mul", "{v} = {x} * 2"),
    "mul": ("mul", "{v} = {x} * {y}"),
    "times1": ("mul", "{v} = {x} * 1"),
    "add": ("add", "{v} = {x} + {y}"),
    "plus0": ("add", "{v} = {x} + 0"),
    "sub": ("sub", "{v} = {y} - {x}"),
    "clone": ("clone", "{v} = {x}.clone()"),
    "contiguous": ("contiguous", "{v} = {x}.contiguous()"),
    "neg": ("neg", "{v} = -{x}"),
    "abs": ("abs", "{v} = {x}.abs()"),
    "clamp": ("clamp", "{v} = {x}.clamp(-2, 3)"),
    "maximum": ("maximum", "{v} = torch.maximum({x}, {y})"),
    "where": ("where", "{v} = torch.where({x} > 0, {x}, {y})"),
    "floordiv": ("floor_divide", "{v} = {x} // 4"),
    "int32": ("to", "{v} = {x}.to(torch.int32)"),
    "sigmoid": ("sigmoid", "{v} = {x}.sigmoid()"),
    "flip": ("flip", "{v} = {x}.flip(-1)"),
    "roll": ("roll", "{v} = {x}.roll(1, 0)"),
    "cat": ("cat", "{v} = torch.cat([{x}, {y}])"),
    "tril": ("tril", "{v} = {x}.tril()"),
    "pad": ("constant_pad_nd", "{v} = torch.constant_pad_nd({x}, (1, 2), 3)"),
    "putrow": ("select_scatter", "{v} = {x}.select_scatter({y}[-1], 0, 0)"),
    "argmax": ("argmax", "{v} = {x}.argmax()"),
    "argmax0": ("argmax", "{v} = {x}.argmax(0)"),
    "argmin": ("argmin", "{v} = {x}.argmin()"),
    "argmin1": ("argmin", "{v} = {x}.argmin(-1)"),
    "sum0": ("sum", "{v} = {x}.sum(0)"),
    "sum1": ("sum", "{v} = {x}.sum(-1, keepdim=True)"),
    "sum": ("sum", "{v} = {x}.sum()"),
    "amax": ("amax", "{v} = {x}.amax(-1, keepdim=True)"),
    "mean": ("mean", "{v} = {x}.mean(0)"),
    "var": ("var", "{v} = {x}.var(-1)"),
    "cumsum": ("cumsum", "{v} = {x}.cumsum(0)"),
    "softmax": ("softmax", "{v} = {x}.softmax(-1)"),
    "count": ("count_nonzero", "{v} = ({x} > 1).count_nonzero(-1)"),
    "sort": ("sort", "{v} = {x}.sort(0).values"),
    "mul_": ("mul_", "{x}.mul_(10)"),
    "assign": ("copy_", "{x}[:] = {y}[:]"),
    "copy_": ("copy_", "{x}.copy_({y})"),
    "setrow": ("copy_", "{x}[0] = {y}[-1]"),
    "add_": ("add_", "{x}.add_({y})"),
    "add1_": ("add_", "{x}.add_(1)"),
    "fill_": ("fill_", "{x}[..., 1:].fill_(7)"),
    "zero_": ("zero_", "{x}.zero_()"),
    "mask_": ("masked_fill_", "{x}.masked_fill_({y} > 0, -5)"),
    "put_": ("index_put_", "{x}[torch.arange(1, device={x}.device)] = {y}[-1]"),
    "indexadd_": ("index_add_", "{x}.index_add_(0, torch.arange({x}.shape[0], device={x}.device) // 2, {y})"),
}


@cache
def names() -> dict[Group, list[str]]:
    lines = files(__package__).joinpath("released.txt").read_text().splitlines()
    return {Group("graphs", *group.split("/")): programs for group, *programs in map(str.split, lines)}


def cases(group: Group, depth: Depth) -> Iterator[Case]:
    for position, program in enumerate(names().get(group, [])[: _count(group, depth)]):
        shape = _shape(program)
        axes = {"values": "distinct", "rank": len(shape), "size": math.prod(shape)}
        for variant in ("program", "intermediates"):
            name, spare = f"{program}/{variant}", position >= _count(group, "quick")
            form = zlib.crc32(name.encode()) + 1
            yield new_case(group, name, variant=variant, recipe=(TAG,), form=form, spare=spare, **axes)


def _count(group: Group, depth: Depth) -> int:
    return max(_PROGRAMS[depth] // (1 if group.dtype == "float32" else 3), 1)


def instance(case: Case, seed: int) -> Instance:
    steps: list[Step] = []
    values: list[str] = []
    for text in name_of(case).split("/")[1].split("+"):
        word, x, *others = (_INPUTS.get(part, part) for part in text.split("."))
        op, code = _STEPS[word]
        statement = code.format(v=f"v{len(values) + 1}", x=x, y="".join(others))
        steps.append(Step(op, statement, "often" if op in _ROUNDING_OPS else "exact"))
        values += steps[-1].results
    inputs = list(_INPUTS.values())
    outputs = [*inputs, *values] if case.variant == "intermediates" else (values or inputs[:1])[-1:]
    # The values are distinct, so that a misplaced element shows. They are eighths, so that most steps are exact.
    numbers = torch.from_numpy(np.argsort(input_rng(case, seed).random(2 * case.size), kind="stable") - case.size)
    dtype = getattr(torch, case.dtype)
    both = (numbers / 8 if dtype.is_floating_point else numbers).to(dtype).view(2, *_shape(name_of(case)))
    graph = Graph(tuple(steps), tuple(outputs), ({name: Argument(name) for name in inputs},))
    return Instance(graph, {name: x.clone() for name, x in zip(inputs, both, strict=True)})


def _shape(name: str) -> tuple[int, ...]:
    return tuple(map(int, name.partition("/")[0].removeprefix("t").split("x")))
