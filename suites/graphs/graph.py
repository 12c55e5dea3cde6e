"""A generated program as data, and as Python source.

Its statements are text. The names in them are `x0` for a tensor parameter, `s1` for a Python number, and `v2` for a
computed tensor. A buffer is a tensor that the caller holds, and is named like a parameter.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

Shape = tuple[int, ...]
#: A step copies elements, picks among them, rounds once, or may round several times.
Rounding = Literal["moves", "exact", "once", "often"]

#: The dtype that the CPU's autocast computes in, and how a program turns it on.
AUTOCAST_DTYPE, AUTOCAST = "bfloat16", 'torch.autocast("cpu")'
#: The gradient that is fed back into an output `y`. It differs by position, and every dtype holds it exactly.
COTANGENT = "(torch.arange(y.numel()) % 7 - 2.5).view(y.shape).to(y)"
_NAME = re.compile(r"\b[xsv]\d+\b")
_RESULTS = re.compile(r"(v\d+(?:, v\d+)*) = (.*)")


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(text)))


def rename(text: str, names: Mapping[str, str]) -> str:
    return _NAME.sub(lambda found: names.get(found[0], found[0]), text)


@dataclass(frozen=True)
class Step:
    """`v2 = x0 * 2` computes a value. A step that computes none, such as `x0.add_(1)`, writes to its first name."""

    op: str
    text: str
    rounding: Rounding
    #: Whether its answer depends on the order of equal elements, which torch leaves open.
    orders: bool = False

    @cached_property
    def results(self) -> tuple[str, ...]:
        return tuple(found[1].split(", ")) if (found := _RESULTS.fullmatch(self.text)) else ()

    @cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(name for name in names_in(self.text) if name not in self.results)

    @property
    def target(self) -> str | None:
        return None if self.results else self.operands[0]


@dataclass(frozen=True)
class Argument:
    """A buffer's name or a number. With a `shape`, it is a window into a flat buffer that others may overlap."""

    source: str
    shape: Shape | None = None
    offset: int = 0

    @property
    def is_buffer(self) -> bool:
        return _NAME.fullmatch(self.source) is not None

    def __str__(self) -> str:
        if self.shape is None:
            return self.source
        window = f"{self.source}[{self.offset}:{self.offset + math.prod(self.shape)}]"
        return window if len(self.shape) == 1 else f"{window}.view({self.shape})"


@dataclass(frozen=True)
class Graph:
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    #: For each call of the compiled function, the argument of each parameter.
    calls: tuple[Mapping[str, Argument], ...]
    #: The parameters whose gradients are judged.
    differentiated: tuple[str, ...] = ()
    symbolic: bool = False
    #: Whether autocast is turned on inside the function, or by its caller.
    autocast: Literal["inside", "around"] | None = None

    @property
    def parameters(self) -> list[str]:
        return list(self.calls[0])

    @property
    def buffers(self) -> list[str]:
        return list(dict.fromkeys(x.source for call in self.calls for x in call.values() if x.is_buffer))

    def aliases(self, call: Mapping[str, Argument]) -> bool:
        sources = [x.source for x in call.values() if x.is_buffer]
        return len(set(sources)) < len(sources)

    def without_unused_parameters(self) -> Graph:
        used = {*self.outputs, *(name for step in self.steps for name in step.operands)}
        calls = tuple({name: x for name, x in call.items() if name in used} for call in self.calls)
        return replace(self, calls=calls, differentiated=tuple(x for x in self.differentiated if x in used))

    def source(self) -> str:
        """The function, with its names counted afresh."""
        names = _counted([*self.parameters, *(name for step in self.steps for name in step.results)])
        body = [step.text for step in self.steps]
        body = [f"with {AUTOCAST}:", *(f"    {line}" for line in body)] if self.autocast == "inside" else body
        lines = [*body, f"return {', '.join(self.outputs)}{',' if len(self.outputs) == 1 else ''}"]
        text = f"def f({', '.join(self.parameters)}):\n" + "".join(f"    {line}\n" for line in lines)
        return rename(text, names)

    def driver(self) -> tuple[str, ...]:
        """The lines that call the function `f`. There are none if it only has to be called on the buffers."""
        is_plain = [str(x) for x in self.calls[0].values()] == self.buffers and len(self.calls) == 1
        if is_plain and not (self.differentiated or self.symbolic or self.autocast == "around"):
            return ()
        around = f"with {AUTOCAST}: " if self.autocast == "around" else ""
        calls = [f"f({', '.join(map(str, call.values()))})" for call in self.calls]
        lines = [f"{around}result = [{', '.join(f'*{call}' for call in calls)}]"]
        if self.differentiated:
            wanted = ", ".join(dict.fromkeys(call[x].source for call in self.calls for x in self.differentiated))
            gradients = f"torch.autograd.grad(ends, wanted, [{COTANGENT} for y in ends], materialize_grads=True)"
            lines = [f"wanted = [x.requires_grad_() for x in [{wanted}]]", *lines]
            lines += ["ends = [y for y in result if y.requires_grad]", f"result += {gradients}"]
        return tuple(rename(line, _counted(self.buffers)) for line in lines)

    @staticmethod
    def from_json(record: Mapping[str, Any]) -> Graph:
        """The inverse of `dataclasses.asdict`. Regression files hold this, so the fields keep their names."""

        def argument(source: str, shape: list[int] | None, offset: int) -> Argument:
            return Argument(source, None if shape is None else tuple(shape), offset)

        return Graph(
            tuple(Step(**step) for step in record["steps"]),
            tuple(record["outputs"]),
            tuple({name: argument(**x) for name, x in call.items()} for call in record["calls"]),
            tuple(record["differentiated"]),
            record["symbolic"],
            record["autocast"],
        )


def _counted(names: Iterable[str]) -> dict[str, str]:
    """New names that count from 0 for each letter."""
    counted: dict[str, str] = {}
    for name in names:
        counted[name] = f"{name[0]}{sum(x[0] == name[0] for x in counted)}"
    return counted
