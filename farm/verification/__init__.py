"""`farm.verify`, `farm.Task` and `farm.assert_correct`. See docs/verify.md.

Importing this package loads only the standard library. The work is done in `workers/verify` and `suites/loaders/pairs`.
"""

from __future__ import annotations

import os
import pkgutil
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from farm.authoring.suite import Unjudgeable
from farm.model import DEPTHS, Promise
from farm.model.errors import UsageError, match_name
from farm.model.suite_files import require_candidate
from farm.model.verification import Scope, Session, Subject, TaskSpec

from .report import Report, failure_lines, report_of
from .scope import narrowed

Code = Callable[..., Any] | str | os.PathLike[str]

DEFAULT_TIMEOUT = 60.0


def assert_correct(actual: Any, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Checks that `actual` is a right answer to `reference(*args, **kwargs)`, with no tolerance to choose.

    The tensors may be on any device, and the reference may be a module. It raises AssertionError for a wrong answer,
    and `farm.Unjudgeable` if it cannot tell.
    """
    __tracebackhide__ = True
    if not callable(reference):
        raise TypeError("assert_correct needs the reference function and its arguments, and not the expected tensor.")
    call = _load("suites.loaders.pairs.answers:call_of")(reference, args, kwargs)
    verdict = _load("workers.verify.assertion:judge_answer")(call, actual, (args, kwargs))
    if verdict.status == "fail":
        raise AssertionError("\n  ".join(failure_lines(verdict)))
    if verdict.status != "pass":
        raise Unjudgeable(verdict.message)


def verify(
    candidate: Code,
    reference: Code,
    example: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    depth: str = "quick",
    sizes: str | Mapping[str, Any] | None = None,
    layouts: str | Sequence[str] = "any",
    promise: Promise | None = None,
    require_kernel: bool = False,
    **task_options: Any,
) -> Report:
    """Compares a candidate with its reference, over the sizes, layouts and values that it infers from one example.

    - `candidate`, `reference`: functions, modules, classes of modules, or paths of files in KernelBench's format.
    - `example`, `kwargs`: the arguments of one call. A file has its own.
    - `sizes`: `"example"` if the candidate takes only that shape, or a dict from the report's size names to a
      number, a `size`, or the name of an equal size.
    - `layouts`, `promise`: the layouts that it takes, such as `"contiguous"`, and the accuracy that it promises.
    - `require_kernel`: whether it is `bypassed` if torch's own ops compute its whole answer.
    - `task_options`: the keyword arguments of `farm.Task`, such as `gradient=True` or `isolate=True`.
    """
    with _OneShotTask(reference, example, kwargs, **task_options) as task:
        return task.verify(
            candidate, depth=depth, sizes=sizes, layouts=layouts, promise=promise, require_kernel=require_kernel
        )


class Task:
    """A reference and its example, for many candidates. The cases and their references are computed once.

    It may be used in a `with` statement. `reference`, `example` and `kwargs` are as in `farm.verify`.

    - `gradient`: whether to also check the gradients of the arguments and the parameters.
    - `init`: the arguments of a class's constructor.
    - `device`: where candidates run. The default is the example's, and for files CUDA if the host has it.
    - `isolate`, `timeout`: whether to run in another process, where a crash or a hang is a verdict, and the seconds
      that a case may take there.
    - `seed`: chooses the values.
    """

    _keeps_calls = True

    def __init__(
        self,
        reference: Code,
        example: Any = None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        gradient: bool = False,
        init: Sequence[Any] = (),
        device: str | None = None,
        isolate: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        seed: int = 0,
    ) -> None:
        if not 0 < timeout < float("inf"):
            raise UsageError(f"the timeout must be a positive number of seconds, not {timeout!r}.")
        self._reference = subject = _as_subject("reference", reference)
        if isinstance(subject, Path) != (example is None):
            raise UsageError("give an example of the arguments with a function or a module, and none with a file.")
        if isinstance(subject, Path):
            spec, usual = (
                TaskSpec(subject, None, gradient),
                "cuda" if _load("workers.backends:CUDA").likely_here() else "cpu",
            )
        else:
            given = _load("suites.loaders.pairs.example:example_of")(subject, example, kwargs or {}, init)
            spec, usual = TaskSpec(subject, given, gradient), given.device
        self._device = str(device or usual)
        self._session: Session = _load("workers.verify.session:Session")(
            spec, self._device, seed, timeout if isolate else None, self._keeps_calls
        )
        self._finalizer = weakref.finalize(self, self._session.close)

    def verify(
        self,
        candidate: Code,
        *,
        depth: str = "quick",
        sizes: str | Mapping[str, Any] | None = None,
        layouts: str | Sequence[str] = "any",
        promise: Promise | None = None,
        require_kernel: bool = False,
        scripts: bool = True,
    ) -> Report:
        """As `farm.verify`. `scripts=False` saves the time of shrinking failures and writing their scripts."""
        if not self._finalizer.alive:
            raise UsageError("the task is closed.")
        subject = _as_subject("candidate", candidate)
        if isinstance(subject, Path) and subject != self._reference:
            require_candidate(subject)
        scope = narrowed(Scope(require_kernel=require_kernel), sizes, layouts, promise or Promise())
        name, chosen = _name_of(subject), match_name("depth", depth, DEPTHS)
        try:
            plan, results = self._session.run(subject, name, scope, chosen)
            return report_of(name, self._device, plan, results, self._session.script if scripts else None)
        finally:
            self._session.release()

    def close(self) -> None:
        """Frees the references, and ends the other process if there is one."""
        self._finalizer()

    def __enter__(self) -> Task:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _OneShotTask(Task):
    _keeps_calls = False


@cache
def _load(name: str) -> Any:
    # These are imported late, because `import farm` must not import torch.
    return pkgutil.resolve_name(f"farm.{name}")


def _as_subject(role: str, given: Code) -> Subject:
    if isinstance(given, (str, os.PathLike)):
        if not Path(given).is_file():
            raise UsageError(f"there is no file {given}.")
        return Path(given).resolve()
    if not callable(given):
        raise UsageError(f"the {role} must be a function, a module or a path, and not a {type(given).__name__}.")
    return given


def _name_of(subject: Subject) -> str:
    name = subject.stem if isinstance(subject, Path) else getattr(subject, "__name__", type(subject).__name__)
    return "candidate" if name == "<lambda>" else re.sub(r"[^\w.-]", "_", name)
