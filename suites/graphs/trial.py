"""Runs a program step by step, and rejects it unless it has one well-conditioned answer.

Each step is first typed on meta tensors, then run in its own dtypes, and then run in float64 by several twins. After
each step that rounds, every twin but one shakes the result by about a rounding error. For example, `(x / 3).floor()` is
rejected if x holds a 6: one twin then has 1 and another 2.
"""

import contextlib
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farm.authoring import describe_error

from ..generate.layouts import with_layout
from .graph import AUTOCAST_DTYPE, COTANGENT, Graph, Step, names_in

#: Larger tensors make the judge slow, and show little more.
MAX_ELEMENTS = 20_000
_MAX_RANK = 6
# Floats stay far from the ends of float16's range, and integers from those of int32's.
_LARGEST_FLOAT, _SMALLEST_SCALE, _LARGEST_INTEGER = 8192, 2.0**-10, 2**30
# A shake is one epsilon of a 16-bit dtype. A float32 kernel may be off by several.
_SMALLEST_SHAKE = 2.0**-21
# The twins' shakes, as (share of a full shake, whether its sign is random). The small ones show what is smooth.
_SMALL = 2.0**-12
_TWINS = ((0.0, False), (1.0, False), (-1.0, False), (1.0, True), (-1.0, True), (_SMALL, False), (_SMALL, True))
# A value may move by this many shakes, and never by more than this share of its largest element.
_MAX_GAIN, _MAX_MOVEMENT = 2000, 0.3
# A smooth function moves in proportion to the shake. This many times more is a jump.
_JUMP = 4
_FLOAT_DTYPES = re.compile(r"torch\.(float32|float16|bfloat16)\b")

Scope = dict[str, Any]


class Rejected(Exception):
    """The program is not valid, or has more than one right answer."""


class Trial:
    """One call of a program. `precision` is the narrowest floating-point dtype in it."""

    def __init__(self, precision: str, autocast: bool) -> None:
        self._precision = getattr(torch, precision)
        self._shake_size = max(torch.finfo(self._precision).eps, _SMALLEST_SHAKE)
        self._autocast = autocast
        #: The values in their own dtypes, and in each twin.
        self.values: Scope = {"torch": torch}
        self._twins: list[Scope] = [{"torch": torch} for _ in _TWINS]
        #: For each tensor, the first name of its memory.
        self.memory: dict[str, str] = {}
        # For each result that is a view on one backend and a copy on another, its operand.
        self._maybe_views: dict[str, str] = {}
        #: How many steps have written. A trial cannot undo them.
        self.writes = 0
        #: For each step that computes a value and also changes operands, as batch norm does: those operands.
        self.updated: dict[Step, list[str]] = {}

    def add(self, name: str, value: Tensor | float, differentiated: bool = False) -> None:
        """Adds a private copy of a buffer, or a number."""
        for scope in (self.values, *self._twins):
            if isinstance(value, Tensor):
                is_wide = scope is not self.values and value.is_floating_point()
                scope[name] = _copy(value, torch.float64 if is_wide else value.dtype).requires_grad_(differentiated)
            else:
                scope[name] = value
        if isinstance(value, Tensor):
            self.memory[name] = name

    def bind(self, arguments: Mapping[str, str]) -> None:
        """Replaces the buffers by the parameters, given the expression of each."""
        for scope in (self.values, *self._twins):
            bound = {name: eval(_compiled(text, "eval"), scope) for name, text in arguments.items()}
            scope.clear()
            scope |= {"torch": torch, **bound}
        self.memory.clear()
        for name in arguments:
            if isinstance(self.values[name], Tensor):
                self._note_memory(name, list(self.memory))

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            for scope in (self.values, *self._twins, self.memory, self._maybe_views):
                scope.pop(name, None)

    def wide(self, name: str) -> Tensor:
        """A value in float64. Unlike its own dtype's, it hardly depends on the processor."""
        tensor: Tensor = self._twins[0][name]
        return tensor.detach()

    def has_defined_memory(self, name: str) -> bool:
        return all(self.memory[name] not in map(self.memory.get, pair) for pair in self._maybe_views.items())

    def is_writable(self, name: str) -> bool:
        tensor, owner = self.values[name], self.values[self.memory[name]]
        is_differentiated = owner.is_leaf and owner.requires_grad
        return self.has_defined_memory(name) and not (is_differentiated or _overlaps(tensor) or _overlaps(owner))

    def count_results(self, expression: str) -> int | None:
        """How many items an expression gives, or None if it gives one tensor."""
        value = self._on_meta(expression)
        if isinstance(value, (list, tuple)) and not value:
            raise Rejected("it gives nothing")
        return len(value) if isinstance(value, (list, tuple)) else None

    def shape_of(self, expression: str) -> Sequence[int]:
        shape: Sequence[int] = self._on_meta(expression).shape
        return shape

    def _on_meta(self, expression: str) -> Any:
        with rejecting():
            return eval(_compiled(expression, "eval"), self._meta_scope(names_in(expression)))

    def _meta_scope(self, names: Iterable[str]) -> Scope:
        """The meta device knows nothing of autocast, so there its operands all get one dtype."""
        values = {name: _as_meta(self.values[name]) for name in names}
        return {"torch": torch} | {
            name: x.float() if self._autocast and _is_float(x) else x for name, x in values.items()
        }

    def run(self, step: Step) -> None:
        with rejecting():
            operands = [name for name in step.operands if name in self.memory]
            self._require_types(step)
            if step.target:
                self._require_defined_write(step.target, operands)
                self.writes += 1
            if step.orders and len((first := self.wide(operands[0])).unique()) < first.numel():
                raise Rejected("it orders equal elements")
            random_state = torch.get_rng_state()
            before = {name: self.wide(name).clone() for name in operands if step.results}
            with torch.autocast("cpu", enabled=self._autocast):
                exec(_compiled(step.text), self.values)
            if not torch.equal(random_state, torch.get_rng_state()):
                raise Rejected("it draws random numbers")
            with _float64_by_default():
                for scope in self._twins:
                    exec(_compiled(_FLOAT_DTYPES.sub("torch.float64", step.text)), scope)
            self._note_updates(step, [name for name, x in before.items() if not torch.equal(x, self.wide(name))])
            for name in step.results:
                self._note_memory(name, [*operands, *(x for x in step.results if x in self.memory)])
                self._note_maybe_view(step, name, operands)
            if step.rounding == "often" and step.results:
                self._require_stable_counts(step, operands)
            for name in step.results or operands[:1]:
                if step.target or not any(_shares(self.wide(name), self.wide(x)) for x in operands):
                    self._shake_and_compare([scope[name] for scope in self._twins], step)

    def written_by(self, step: Step) -> Sequence[str]:
        return [step.target] if step.target else self.updated.get(step, ())

    def _note_updates(self, step: Step, changed: list[str]) -> None:
        if changed:
            self.writes += 1
            self.updated[step] = changed
        for name in changed:
            self._require_defined_write(name, [x for x in step.operands if x in self.memory])
            if len(re.findall(rf"\b{name}\b(?!\.)", step.text)) > 1:
                raise Rejected("it reads the memory that it writes")

    def check_gradients(self, outputs: Sequence[str], differentiated: Sequence[str]) -> None:
        def gradients(scope: Scope) -> Sequence[Tensor]:
            ends = [scope[name] for name in outputs if scope[name].requires_grad]
            given = [eval(_compiled(COTANGENT, "eval"), {"torch": torch, "y": y}) for y in ends]
            wanted = [scope[name] for name in differentiated]
            return torch.autograd.grad(ends, wanted, given, retain_graph=True, materialize_grads=True)

        with rejecting():
            if not any(self.values[name].requires_grad for name in outputs):
                raise Rejected("no output has a gradient")
            gradients(self.values)
            for twins in zip(*map(gradients, self._twins), strict=True):
                self._compare([x.numpy(force=True) for x in twins])

    def _require_types(self, step: Step) -> None:
        """The meta device checks shapes that some CPU kernels do not, and allocates nothing."""
        scope = self._meta_scope(step.operands)
        exec(_compiled(step.text), scope)
        for tensor in (scope[name] for name in step.results):
            if type(tensor) is not Tensor or tensor.is_complex() or tensor.layout != torch.strided:
                raise Rejected("it gives something other than a real, dense tensor")
            if not 0 < tensor.numel() <= MAX_ELEMENTS or tensor.dim() > _MAX_RANK:
                raise Rejected("its result is empty or too large")

    def _require_defined_write(self, target: str, operands: Sequence[str]) -> None:
        if not self.is_writable(target):
            raise Rejected("it writes to memory that is shared in an undefined way")
        for other in (x for x in operands if x != target and self.memory[x] == self.memory[target]):
            if not set(_places(self.values[target])).isdisjoint(_places(self.values[other])):
                raise Rejected("it reads the memory that it writes")

    def _require_stable_counts(self, step: Step, operands: Sequence[str]) -> None:
        """An op that rounds on its way to whole numbers, as a histogram does, may misplace a value near an edge."""
        result, inexact = self.wide(step.results[0]), [x for x in operands if not _is_whole(self.wide(x))]
        if not (inexact and result.is_floating_point() and _is_whole(result)):
            return
        for share in (self._shake_size, -self._shake_size):
            scope = dict(self._twins[0])
            for name in inexact:
                value = self.wide(name)
                scope[name] = value * (1 + share * torch.from_numpy(_signs()[: value.numel()]).view(value.shape))
            with _float64_by_default():
                exec(_compiled(_FLOAT_DTYPES.sub("torch.float64", step.text)), scope)
            if _is_whole(shaken := scope[step.results[0]].detach()) and not torch.equal(shaken, result):
                raise Rejected("rounding can change a count")

    def _note_memory(self, name: str, others: Sequence[str]) -> None:
        shared = (self.memory[x] for x in others if _shares(self.values[name], self.values[x]))
        self.memory[name] = next(shared, name)

    def _note_maybe_view(self, step: Step, name: str, operands: Sequence[str]) -> None:
        """Whether `reshape` or `to` copies depends on strides or dtypes, which another backend may choose otherwise."""
        for operand in operands:
            answers = {_shares(scope[name], scope[operand]) for scope in (self.values, self._twins[0])}
            if step.rounding == "moves" and operand == operands[0]:
                tensor = self.values[operand].detach()
                for copy in (tensor.contiguous(), _with_gaps(tensor)):
                    scope = self.values | {operand: copy}
                    try:
                        exec(_compiled(step.text), scope)
                    except RuntimeError:
                        if not tensor.is_contiguous():
                            raise Rejected("it is valid only for some strides") from None
                    else:
                        answers.add(_shares(scope[name], copy))
            # An op with nothing to do, such as `dropout` outside training, may return its operand or a copy.
            is_operand = self.values[name] is self.values[operand]
            # torch leaves open what a write does to the result of an op such as `unsafe_split`.
            if len(answers) > 1 or is_operand or step.op.startswith("unsafe_"):
                self._maybe_views[name] = operand

    def _shake_and_compare(self, twins: Sequence[Tensor], step: Step) -> None:
        if twins[0].is_floating_point() and twins[0].dtype != torch.float64:
            raise Rejected("it cannot be computed in float64")
        # Writing through NumPy keeps autograd from seeing a change.
        arrays = [x.detach().numpy() for x in twins]
        if twins[0].is_floating_point():
            shake = self._rounding_error(twins[0].detach(), step) * self._shake_size
            start = zlib.crc32(" ".join(step.results or step.operands).encode()) % MAX_ELEMENTS
            signed = shake * _signs()[start : start + shake.size].reshape(shake.shape)
            for array, (share, is_random) in zip(arrays[1:], _TWINS[1:], strict=True):
                array += share * (signed if is_random else shake)
        self._compare(arrays)

    def _rounding_error(self, result: Tensor, step: Step) -> Any:
        """For each element, the magnitude to which the step's rounding error is relative. It is 0 if there is none."""
        size, rounds = np.abs(result.numpy()), step.rounding in ("once", "often")
        inexact = (result.to(self._precision) != result).numpy() | (step.rounding == "often")
        if rounds and inexact.any() and size.max() < _SMALLEST_SCALE:
            raise Rejected("its result is all but zero")
        if step.rounding == "often":
            # The error of a sum is relative to its terms, and not to what is left of them.
            return size + size.mean()
        return size * inexact if rounds or step.op == "to" else np.zeros_like(size)

    def _compare(self, arrays: Sequence[Any]) -> None:
        plain = arrays[0]
        if plain.dtype.kind != "f":
            if any((x != plain).any() for x in arrays[1:]) or np.abs(plain.astype(float)).max() > _LARGEST_INTEGER:
                raise Rejected("rounding can change an integer, or it is too large")
            return
        if not (scale := np.abs(plain).max()) <= _LARGEST_FLOAT:
            raise Rejected("a value is too large, or is not finite")
        moved = [(abs(share), np.abs(x - plain).max()) for x, (share, _) in zip(arrays[1:], _TWINS[1:], strict=True)]
        full, small = (np.max([x / share for share, x in moved if share == each]) for each in (1, _SMALL))
        # float64 rounds too.
        floor = scale * _SMALLEST_SHAKE / 64
        if not max(full, small) <= scale * min(_MAX_GAIN * self._shake_size, _MAX_MOVEMENT):
            raise Rejected("rounding can move a value too far")
        if full > _JUMP * small + floor:
            raise Rejected("rounding can make a value jump")


def shaken_dtype(dtypes: Iterable[str], autocast: bool) -> str:
    """The dtype whose rounding a trial imitates. Integers and Python's numbers become float32."""
    names = {*dtypes, *([AUTOCAST_DTYPE] if autocast else [])}
    return next((name for name in ("bfloat16", "float16") if name in names), "float32")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtypes_named_in(text: str) -> list[str]:
    """Those that are narrower than float64."""
    return _FLOAT_DTYPES.findall(text)


def try_call(graph: Graph, buffers: Mapping[str, Tensor], position: int, steps: int | None = None) -> Trial:
    """Runs one of the graph's calls, or only its first steps. Raises Rejected."""
    casts = (name for step in graph.steps for name in dtypes_named_in(step.text))
    dtypes = [*(dtype_name(x.dtype) for x in buffers.values()), *casts]
    trial, call = Trial(shaken_dtype(dtypes, bool(graph.autocast)), bool(graph.autocast)), graph.calls[position]
    wanted = {call[name].source for name in graph.differentiated}
    with rejecting():
        for name in dict.fromkeys(x.source for x in call.values() if x.is_buffer):
            trial.add(name, buffers[name], name in wanted)
        trial.bind({name: str(x) for name, x in call.items()})
    for step in graph.steps[:steps]:
        trial.run(step)
    if steps is None and graph.differentiated:
        trial.check_gradients(graph.outputs, graph.differentiated)
    return trial


def _as_meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


@contextlib.contextmanager
def rejecting() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (Rejected, OSError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise Rejected(describe_error(error)) from error


@contextlib.contextmanager
def _float64_by_default() -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


@lru_cache(maxsize=256)
def _compiled(text: str, mode: str = "exec") -> CodeType:
    code: CodeType = compile(text, "<step>", mode)
    return code


@cache
def _signs() -> Any:
    return np.random.default_rng(0).choice([-1.0, 1.0], 2 * MAX_ELEMENTS)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _is_whole(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() or torch.equal(tensor, tensor.round())


def _shares(one: Tensor, other: Tensor) -> bool:
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


def _copy(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy with the same strides and offset."""
    storage = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0).to(dtype, copy=True)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def _with_gaps(tensor: Tensor) -> Tensor:
    """A copy in which no two dimensions can be merged."""
    return with_layout(tensor, "stepped") if tensor.dim() < 2 else with_layout(tensor, "transposed")


def _overlaps(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and len(set(_places(tensor))) < tensor.numel()


def _places(tensor: Tensor) -> list[int]:
    """Where the elements lie in the storage."""
    offset = int(tensor.storage_offset())
    end = offset + 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return torch.arange(end).as_strided(tensor.shape, tensor.stride(), offset).flatten().tolist()
