"""What a backend hands to the judge."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from farm import Call, Promise
from farm.authoring.suite import leaves
from farm.words import Reason

from .tensors import as_tensors, mapped

#: Makes what is entered around the call under test.
Context = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Outcome:
    """A finished call, on the CPU: its outputs, and its tensor arguments as it left them."""

    outputs: list[Tensor | None]
    inputs: list[Tensor]
    #: The positions of the tensor arguments that a kernel returned as its outputs, and so may have changed.
    reused: frozenset[int] = frozenset()
    #: What the kernel that did the work promises.
    promise: Promise = field(default_factory=Promise)
    #: The language of the kernel that did the work, if one did.
    language: str | None = None
    #: Repeats of the call that came out differently. Each must be right too.
    repeats: tuple[Outcome, ...] = ()
    #: What the repeats suggest, should any be wrong: a reason, and the evidence.
    suspicion: tuple[Reason, str] | None = None


class Bypassed(Exception):
    """The call finished, but the backend did not do the work."""


class Fault(Exception):
    """The backend saw for itself that the case failed."""

    def __init__(self, reason: Reason, message: str, log: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.log = log


def perform(call: Call, prepare: Callable[[Any], Any], around: Context) -> Outcome:
    """Makes the call on prepared arguments, inside the context `around()`."""
    args, kwargs = mapped(prepare, (call.args, dict(call.kwargs)))
    with around():
        returned = call.function(*args, **kwargs)
    return Outcome(as_tensors(returned), [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)])


def describe(error: BaseException) -> str:
    """An exception in one line."""
    first_line = str(error).strip().partition("\n")[0][:400]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
