"""What a backend hands to the judge."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from farm import Call, Promise
from farm.authoring.outputs import order_of, outputs_by_path
from farm.authoring.suite import leaves, map_leaves
from farm.model import Reason

from .tensors import as_tensors, bits_differ

#: Makes what is entered around the call under test.
Context = Callable[[], AbstractContextManager[Any]]

_NO_PROMISE = Promise()
_PATHS_SHOWN = 12
_NUMBERS = frozenset((int, float, bool, type(None)))
_REJECTIONS = (RuntimeError, ValueError, LookupError, TypeError, AssertionError, ArithmeticError, AttributeError)


@dataclass(frozen=True)
class CallOutputs:
    """A finished call, on the CPU: its outputs, and its tensor arguments as it left them."""

    outputs: list[Tensor | None]
    inputs: list[Tensor]
    #: The place of each output in what the call returned. Without them, the outputs are compared in order.
    paths: tuple[str, ...] = ()
    #: The positions of the tensor arguments that hold its outputs, and so may have changed.
    reused: frozenset[int] = frozenset()
    #: What the kernel that did the work promises.
    promise: Promise = _NO_PROMISE
    #: The language of the kernel that did the work, if one did.
    language: str | None = None
    #: Repeats of the call that came out differently. Each must be right too.
    repeats: tuple[CallOutputs, ...] = ()
    #: How it was run, where a backend has several ways.
    path: str = ""
    #: Why the backend did not do the work, if it did not. A wrong answer of its own making still fails.
    idle: str = ""
    #: The ATen ops that it dispatched, where they may differ from the CPU's.
    aten: tuple[str, ...] = ()
    #: Whether the outputs have only shapes and dtypes.
    inferred: bool = False
    #: What the repeats suggest, should any be wrong: a reason, and the evidence.
    suspicion: tuple[Reason, str] | None = None


class Bypassed(Exception):
    """The call finished, but the backend did not do the work."""


class Rejected(Exception):
    """The function itself refused an invalid call, as it should."""


class Fault(Exception):
    """The backend saw for itself that the case failed."""

    def __init__(self, reason: Reason, message: str, log: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.log = log


class WrongStructure(Fault):
    """The outputs lie in another pytree than the reference's."""

    def __init__(self, message: str) -> None:
        super().__init__("shape", message)


def invoke(call: Call, prepare: Callable[[Any], Any], around: Context) -> CallOutputs:
    """Makes the call on prepared arguments, inside the context `around()`. Numbers stay as they are."""
    inputs: list[Tensor] = []
    args = _prepared(call.args, prepare, inputs)
    kwargs = dict(zip(call.kwargs, _prepared(call.kwargs.values(), prepare, inputs), strict=True))
    if call.backward:
        cotangents = map_leaves(prepare, call.backward.cotangents)
        wanted = [inputs[n].requires_grad_() for n in call.backward.inputs]
        with around():
            gradients = _gradients(call.function(*args, **kwargs), call.backward.paths, wanted, cotangents)
        return CallOutputs(as_tensors(gradients), [x.detach() for x in inputs])
    if call.out is not None:
        kwargs["out"] = map_leaves(prepare, call.out)
    with around():
        try:
            returned = call.function(*args, **kwargs)
        except Exception as error:
            if call.invalid and isinstance(error, _REJECTIONS) and not isinstance(error, NotImplementedError):
                raise Rejected(describe_error(error)) from error
            raise
    if call.invalid and returned is NotImplemented:
        raise Rejected("it returned NotImplemented")
    if call.out is None and not call.in_place:
        outputs = {"": returned} if type(returned) is Tensor else outputs_by_path(returned)
        return CallOutputs(as_tensors(list(outputs.values())), inputs, tuple(outputs))
    targets = as_tensors(args[0] if call.in_place else kwargs["out"])
    return CallOutputs(targets, inputs, reused=frozenset(n for n, x in enumerate(inputs) if x is targets[0]))


def _prepared(items: Iterable[Any], prepare: Callable[[Any], Any], tensors: list[Tensor]) -> list[Any]:
    """As `mapped` would make them, but for numbers, and in the same pass adds their tensors to `tensors`."""
    made = []
    for item in items:
        if (kind := type(item)) in (list, tuple):
            item = kind(_prepared(item, prepare, tensors))
        elif kind not in _NUMBERS:
            item = map_leaves(prepare, item)
            tensors += [item] if type(item) is Tensor else (x for x in leaves([item]) if isinstance(x, Tensor))
        made.append(item)
    return made


def _gradients(
    returned: Any, paths: Sequence[str], inputs: list[Tensor], cotangents: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    outputs = outputs_by_path(returned)
    pairs = zip(in_order(list(outputs.values()), list(outputs), paths), cotangents, strict=True)
    ends = [(output, given) for output, given in pairs if given is not None and output.requires_grad]
    return torch.autograd.grad([x for x, _ in ends], inputs, [x for _, x in ends], materialize_grads=True)


def in_order(outputs: list[Any], paths: Sequence[str], wanted: Sequence[str]) -> list[Any]:
    """The outputs that lie at `paths`, in the order of the `wanted` paths."""
    if paths == wanted or not (paths and wanted):
        return outputs
    if (order := order_of(paths, wanted)) is None:
        expected, got = (", ".join(f"result{path}" for path in each[:_PATHS_SHOWN]) for each in (wanted, paths))
        raise WrongStructure(f"expected {len(wanted)} outputs: {expected}; got {len(paths)}: {got}")
    return [outputs[n] for n in order]


def aligned(outcome: CallOutputs, model: CallOutputs) -> CallOutputs:
    """The outcome with its outputs in the model's order. Raises WrongStructure if they lie in another pytree."""
    if outcome.paths == model.paths:
        return outcome
    return replace(outcome, outputs=in_order(outcome.outputs, outcome.paths, model.paths), paths=model.paths)


def outputs_differ(one: CallOutputs, other: CallOutputs) -> bool:
    try:
        one = aligned(one, other)
    except WrongStructure:
        return True
    ours, theirs = ([x for x in (*each.outputs, *each.inputs) if x is not None] for each in (one, other))
    return len(ours) != len(theirs) or any(map(bits_differ, ours, theirs))


def describe_error(error: BaseException) -> str:
    """An exception in one line."""
    first_line = str(error).strip().partition("\n")[0][:400]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
