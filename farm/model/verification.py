"""What `farm.verify` is asked to do, and what it learns about the cases. See docs/verify.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from . import LAYOUTS, Case, Depth, Promise, Result, Verdict

#: A function, a module, the class of a module, or a file in KernelBench's format.
Subject: TypeAlias = Callable[..., Any] | Path


@dataclass(frozen=True)
class TaskSpec:
    """A reference, and one example of its arguments. A file has an example of its own."""

    reference: Subject
    example: Any = None
    gradient: bool = False


@dataclass(frozen=True)
class Scope:
    """The inputs that a candidate takes, and what is asked of it."""

    fixed_shape: bool = False
    #: A `farm.size` for some of the sizes, by the names that reports give them.
    sizes: Mapping[str, Any] = field(default_factory=dict)
    #: For some sizes, another that it must equal.
    equal_sizes: Mapping[str, str] = field(default_factory=dict)
    layouts: tuple[str, ...] = LAYOUTS
    promise: Promise = field(default_factory=Promise)
    require_kernel: bool = False


@dataclass(frozen=True)
class PlannedCase:
    case: Case
    sizes: Mapping[str, int]
    #: How it differs from the first case, such as `{"values": "large"}`.
    differences: Mapping[str, str]


@dataclass(frozen=True)
class Plan:
    """The cases for one candidate. The first is the plainest."""

    cases: tuple[PlannedCase, ...] = ()
    #: Each tensor argument with its named sizes, such as `x: float32[x.0, x.1]`.
    signature: tuple[str, ...] = ()
    #: What the cases leave out, and why.
    limits: tuple[str, ...] = ()
    #: Whether gradients were asked for. The example may have nothing to differentiate.
    gradient: bool = False


#: Shrinks a failing case. It returns the verdict on the smallest call, and a script if one can be written.
ScriptWriter = Callable[[Case, Verdict], tuple[Verdict, str | None]]


class Session(Protocol):
    """Holds one task, in this process or in an executor."""

    def run(self, candidate: Subject, name: str, scope: Scope, depth: Depth) -> tuple[Plan, list[Result]]:
        """The results of the plan's first cases: all, unless it crashes or hangs. An empty plan has one, to say why."""

    def script(self, case: Case, verdict: Verdict) -> tuple[Verdict, str | None]:
        """A ScriptWriter for the last candidate."""

    def release(self) -> None:
        """Ends the work on the last candidate, and leaves the caller's modules as they were."""

    def close(self) -> None: ...
