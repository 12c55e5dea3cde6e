"""Holds a program while it is being drawn. Each new step is tried at once, and undone if it is rejected."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import torch
from torch import Tensor

from ..generate.layouts import can_have_layout
from .buffers import Buffer
from .graph import Rounding, Shape, Step
from .trial import MAX_ELEMENTS, Rejected, Trial, dtype_name, shaken_dtype

_LAYOUTS = ("transposed", "transposed", "stepped", "offset", "padded", "channels_last", "column_major", "broadcast")
# A float has this range unless its operator needs another. Integers are wider, so that few of them are equal.
_FLOAT_RANGE, _INTEGER_RANGE = 2.0, 60
# A result with more parts than this is indexed, and not unpacked.
_MOST_RESULTS = 3
# A constant with at most this many elements may be written out.
_LISTED_ELEMENTS = 6
_RICH_ELEMENTS, _MAX_SYMBOLIC_RANK = 4, 4


@dataclass(frozen=True)
class Plan:
    """What is decided about a program before its first step."""

    #: Its number among the programs of its group.
    serial: int
    dtype: str
    #: The other dtypes that it may use.
    mixes: tuple[str, ...]
    #: The sizes of its dimensions. There are few, so that tensors often fit each other.
    sizes: tuple[int, ...]
    #: The chance that an input is strided, and that a number is a parameter and not a constant.
    strided: float
    parametric: float
    grid: bool
    backward: bool
    symbolic: bool
    #: Whether it must work for other sizes too.
    sizes_vary: bool
    #: Whether a gradient or a later call makes a compiler build it again.
    has_several_graphs: bool
    autocast: Literal["inside", "around"] | None

    @property
    def precision(self) -> str:
        return shaken_dtype((self.dtype, *self.mixes), bool(self.autocast))


def literal(value: Any) -> str:
    """The source of an argument. Code stands for itself."""
    if isinstance(value, Code):
        return value
    if isinstance(value, (list, tuple)):
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, torch.dtype, torch.memory_format):
        return repr(value)
    raise Rejected(f"a {type(value).__name__} cannot be written in a program")


class Code(str):
    """Source text among a call's arguments, as opposed to a string argument."""


class Builder:
    def __init__(self, plan: Plan, rng: random.Random) -> None:
        self.plan = plan
        self.rng = rng
        self.steps: list[Step] = []
        self.buffers: dict[str, Buffer] = {}
        self.numbers: dict[str, float] = {}
        self.differentiated: list[str] = []
        self.trial = Trial(plan.precision, bool(plan.autocast))
        #: The value that the next step is likeliest to take.
        self.current = ""
        #: Values to return even if a step reads them. Those of an attempt that was undone no longer exist.
        self.returned: list[str] = []
        #: Values inside a pattern. Any further use of one would keep a compiler from rewriting that pattern.
        self.internal: set[str] = set()
        self._serials = count()

    def __getitem__(self, name: str) -> Tensor:
        tensor: Tensor = self.trial.values[name]
        return tensor

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def tensors(self) -> list[str]:
        return [name for name in self.trial.memory if name not in self.internal]

    def is_rich(self, name: str) -> bool:
        """Whether it holds enough data for a mistake to show. Scalars, masks and indices do not."""
        tensor = self[name]
        return tensor.numel() >= _RICH_ELEMENTS and (
            tensor.is_floating_point() or dtype_name(tensor.dtype) == self.plan.dtype
        )

    def is_like(self, name: str, model: str) -> bool:
        """Whether a value is a new tensor with the shape and dtype of another."""
        one, other = self[name], self[model]
        return (one.shape, one.dtype) == (other.shape, other.dtype) and self.trial.memory[name] == name

    def attempt(self, draw: Callable[[], object], tries: int = 1) -> bool:
        """Calls `draw` until it is not rejected. Whatever a rejected call has added is undone."""
        before = (self.steps, self.buffers, self.numbers, self.differentiated, self.current)
        for _ in range(tries):
            steps, buffers, numbers, differentiated, self.current = before
            self.steps, self.buffers, self.numbers = [*steps], {**buffers}, {**numbers}
            self.differentiated = [*differentiated]
            names, writes = set(self.trial.values), self.trial.writes
            try:
                draw()
            except Rejected:
                self.steps, self.buffers, self.numbers, self.differentiated, self.current = before
                self.trial.forget([name for name in self.trial.values if name not in names])
                if self.trial.writes != writes:
                    self._replay()
            else:
                return True
        return False

    def _replay(self) -> None:
        writes, self.trial = self.trial.writes, Trial(self.plan.precision, bool(self.plan.autocast))
        for name, buffer in self.buffers.items():
            self.trial.add(name, buffer.draw(name, 0), name in self.differentiated)
        for name, number in self.numbers.items():
            self.trial.add(name, number)
        for step in self.steps:
            self.trial.run(step)
        self.trial.writes = writes

    def emit(self, op: str, expression: str, rounding: Rounding, orders: bool = False) -> Code:
        """Adds a step that computes a value. If it gives several tensors, the name of any one is returned."""
        parts = self.trial.count_results(expression)
        if parts is not None and not 1 < parts <= _MOST_RESULTS:
            expression, parts = f"{expression}[{self.rng.randrange(parts)}]", None
        names = [f"v{next(self._serials)}" for _ in range(parts or 1)]
        self._run(Step(op, f"{', '.join(names)} = {expression}", rounding, orders))
        self.current = self.rng.choice(names)
        return Code(self.current)

    def write(self, op: str, statement: str, rounding: Rounding) -> None:
        """Adds a step that writes to its first name. The next step reads the change through any name for it."""
        self._run(step := Step(op, statement, rounding))
        memory = self.trial.memory
        self.current = self.rng.choice([name for name in self.tensors() if memory[name] == memory[str(step.target)]])
        # Autograd refuses a write to a tensor that it has saved.
        if any(self[name].requires_grad for name in memory if name not in self.buffers):
            self.trial.check_gradients(self.unread(), self.differentiated)

    def _run(self, step: Step) -> None:
        self.trial.run(step)
        if self.plan.sizes_vary and any(self[name].dim() > _MAX_SYMBOLIC_RANK for name in step.results):
            raise Rejected("its symbolic indices would take long to simplify")
        self.steps.append(step)

    def unread(self) -> list[str]:
        """The computed values that nothing has read since they were last written."""
        unread: dict[str, None] = {}
        for step in self.steps:
            unread = {name: None for name in unread if name not in step.operands}
            written = [self.trial.memory[step.target]] if step.target else step.results
            unread |= {name: None for name in written if name not in self.buffers}
        return list(unread)

    def shape(self, rank: int) -> Shape:
        while math.prod(shape := tuple(self.rng.choices(self.plan.sizes, k=rank))) > MAX_ELEMENTS // 4:
            rank -= self.chance(0.2)
        return shape

    def new_input(
        self, shape: Sequence[int], dtype: str = "", bounds: tuple[float, float] | None = None, unique: bool = False
    ) -> Code:
        dtype, shape = dtype or self.plan.dtype, tuple(shape)
        actual = getattr(torch, dtype)
        if not 0 < math.prod(shape) <= MAX_ELEMENTS:
            raise Rejected("an input is empty or too large")
        reach = _FLOAT_RANGE if actual.is_floating_point else _INTEGER_RANGE
        low, high = (0, 2) if actual == torch.bool else bounds or (-reach * actual.is_signed, reach)
        layout = self.rng.choice(_LAYOUTS) if self.chance(self.plan.strided) and not unique else "contiguous"
        layout = layout if layout != "contiguous" and can_have_layout(layout, shape, actual) else "contiguous"
        name, buffer = f"x{next(self._serials)}", Buffer(shape, dtype, low, high, layout, self.plan.grid, unique)
        try:
            tensor = buffer.draw(name, 0)
        except ValueError as error:
            raise Rejected(str(error)) from error
        # Some inputs are state, which the program may write to.
        wanted = self.plan.backward and actual.is_floating_point and self.chance(0.3 if self.differentiated else 0.7)
        self.buffers[name] = buffer
        self.differentiated += [name] if wanted else []
        self.trial.add(name, tensor, wanted)
        return Code(name)

    def operand(self, shape: Sequence[int], dtype: str = "", broadcasts: bool = False) -> Code:
        """A tensor of this shape: an earlier value, a constant that the program makes, or a new input."""
        dtype = dtype or self.plan.dtype

        def fits(tensor: Tensor) -> bool:
            is_allowed = dtype_name(tensor.dtype) == dtype or (broadcasts and bool(self.plan.mixes))
            sizes = zip(tensor.shape[::-1], shape[::-1], strict=False)
            return is_allowed and (
                tensor.shape == tuple(shape) or (broadcasts and all(1 in x or x[0] == x[1] for x in sizes))
            )

        earlier = [name for name in self.tensors() if fits(self[name])]
        others = [name for name in earlier if name != self.current]
        if earlier and self.chance(0.65 if others else 0.1):
            return Code(self.rng.choice(earlier if self.chance(0.1) else others or earlier))
        if broadcasts:
            kept = shape[self.rng.choice([0, 0, 0, 1, len(shape)]) :]
            shape = [1 if self.chance(0.15) else size for size in kept]
            dtype = self.rng.choice([dtype, *self.plan.mixes])
        return self.constant(shape, dtype) if self.chance(0.12) else self.new_input(shape, dtype)

    def constant(self, shape: Sequence[int], dtype: str) -> Code:
        """A tensor that a compiler can fold."""
        current, elements = self.current, math.prod(shape)
        options = f"dtype=torch.{dtype}, device={next(iter(self.buffers))}.device"
        sizes = [self.size(size) for size in shape]
        number = self.number(getattr(torch, dtype).is_floating_point)
        ways = {
            "full": f"torch.full({literal(tuple(sizes))}, {literal(number)}, {options})",
            "ones": f"torch.ones({literal(tuple(sizes))}, {options})",
            "zeros": f"torch.zeros({literal(tuple(sizes))}, {options})",
        }
        if shape and elements < _INTEGER_RANGE:
            counted = f"torch.arange({' * '.join(map(str, sizes))}, {options})"
            ways["arange"] = counted if len(shape) == 1 else f"{counted}.view({literal(tuple(sizes))})"
        if elements <= _LISTED_ELEMENTS and not self.plan.sizes_vary:
            listed = torch.tensor([self.rng.randrange(8) for _ in range(elements)]).view(tuple(shape)).tolist()
            ways["tensor"] = f"torch.tensor({listed}, {options})"
        op = self.rng.choice(list(ways))
        made = self.emit(op, ways[op], "exact")
        self.current = current
        return made

    def size(self, size: int) -> int | Code:
        """A size as the program would write it. With symbolic sizes, that is as a size of one of its tensors."""
        places = [(name, dim) for name in self.tensors() for dim, x in enumerate(self[name].shape) if x == size]
        if size < 2 or not (self.plan.sizes_vary and places):
            return size
        name, dim = next((place for place in places if place[0] == self.current), places[0])
        return Code(f"{name}.shape[{dim}]")

    def number(self, is_float: bool, value: float | None = None) -> float | Code:
        """A Python number. It may be a parameter, which is then likely to be used again."""
        if value is None:
            value = self.rng.choice(
                (0.0, 1.0, -1.0, 2.0, 0.5, -0.5, 1.5, 3.0, 0.1) if is_float else (0, 1, -1, 2, 3, -3, 7)
            )
        if not self.chance(self.plan.parametric):
            return value
        alike = [name for name, x in self.numbers.items() if type(x) is type(value)]
        if alike and self.chance(0.8):
            return Code(self.rng.choice(("{}", "{}", "{}", "-{}", "{} * 2", "{} + 1")).format(self.rng.choice(alike)))
        name = f"s{next(self._serials)}"
        self.numbers[name] = value
        self.trial.add(name, value)
        return Code(name)
