"""Shrinks a wrong model to its wrong submodule, and writes a script for that.

The submodule's call is then shrunk and traced as any other call is, which gives a script that needs only torch. If that
would hold too many weights, or would not show the fault, the script gets the call from the model's suite.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from farm import Case
from farm.model import Verdict

from ..compilers.hooks import hook_expression
from ..process.messages import Edit
from ..repro import checks
from ..repro.literals import comment
from ..repro.reproducer import Reproducer

if TYPE_CHECKING:
    from ..runner import Runner

# A longer script is no use in a bug report. With more elements than this, one would take long even to write.
_MAX_SCRIPT_LENGTH, _MAX_ELEMENTS = 50_000, 1 << 22


class ModelReproducer(Reproducer):
    """The first edit of a model's case chooses a submodule. Other cases are left to `Reproducer`."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._models = runner

    def _alone(self, case: Case, edits: tuple[Edit, ...]) -> tuple[Case, tuple[Edit, ...]]:
        if not (edits and self._models.submodules(case)):
            return case, edits
        return self._models.submodules(case)[edits[0][1]].case, edits[1:]

    def try_edits(self, case: Case, edits: tuple[Edit, ...], stage: str, draft: bool) -> Verdict:
        return super().try_edits(*self._alone(case, edits), stage, draft)

    def propose_edits(self, case: Case, edits: tuple[Edit, ...], verdict: Verdict, only_program: bool) -> list[Edit]:
        if not (edits or only_program) and self._models.submodules(case):
            return list(_blamed(verdict))
        return super().propose_edits(*self._alone(case, edits), verdict, only_program)

    def write_scripts(
        self, case: Case, edits: tuple[Edit, ...], verdict: Verdict, timeout: float
    ) -> list[str] | Verdict:
        if not self._models.submodules(case):
            return super().write_scripts(case, edits, verdict, timeout)
        case, edits = self._alone(case, edits or _blamed(verdict))
        scripts = []
        if edits or sum(x.numel() for x in self._models.inflate(case).tensors()) <= _MAX_ELEMENTS:
            traced = super().write_scripts(case, edits, verdict, timeout)
            scripts = [x for x in traced if len(x) <= _MAX_SCRIPT_LENGTH] if isinstance(traced, list) else []
        if not edits:
            scripts.append(
                "\n".join([*self._loading_lines(case, verdict), *self._checking_lines(case, verdict, timeout), ""])
            )
        return scripts

    def _loading_lines(self, case: Case, verdict: Verdict) -> Iterator[str]:
        spec, backend = self._models.spec, self._models.spec.backend
        suite = next(x for x in spec.suites if x.name == case.suite)
        arguments = f"{suite.name!r}, pathlib.Path({suite.path!r})" if suite.path else ""
        context = f"{hook_expression(backend.context)}" if backend.context else "contextlib.nullcontext"
        yield comment(f"{case.id} on {backend.name}")
        yield comment(verdict.message)
        yield "# The weights are too many to write down, or the fault needs the module. So this builds the model again."
        yield "import contextlib, dataclasses, faulthandler, os, pathlib, runpy, sys"
        yield from [f"os.environ.update({dict(backend.env)!r})"] if backend.env else []
        yield "import farm.authoring, torch"
        yield from [f"sys.path.append({backend.folder!r})"] if backend.folder else []
        yield from (f"__import__({name!r})" for name in backend.imports)
        yield "torch.backends.mkldnn.enabled = torch.backends.cudnn.allow_tf32 = False"
        yield ""
        yield f"suite = {hook_expression(suite.implementation)}({arguments})"
        yield f"case = farm.Case{(case.id, case.suite, case.op, case.dtype, case.variant)!r}"
        yield f"call = suite.inflate(dataclasses.replace(case, recipe={case.recipe!r}), seed={spec.seed})"
        yield "# `call.function(*call.args)` calls the module, and `call.args` are its inputs and weights."
        yield f"backend = {hook_expression(backend.implementation)}(farm.authoring.{self._models.backend.options!r})"
        yield f"context = {context}"

    def _checking_lines(self, case: Case, verdict: Verdict, timeout: float) -> list[str]:
        calling = ["outputs = backend.run(dataclasses.replace(call, custom=False), context).outputs"]
        if lines := checks.survival(verdict, calling, timeout):
            return lines
        if worst := verdict.worst:
            observed = f"[x for x in outputs if x is not None][{worst.output}][{worst.index!r}].item()"
            return [*calling, *checks.element(verdict, observed, getattr(torch, case.dtype))]
        on_cpu = "farm.authoring.run_call(call, contextlib.nullcontext, eager=False).outputs"
        described = (f"[(x.shape, x.dtype) for x in {each}]" for each in (on_cpu, "outputs"))
        return [*calling, *checks.equality(*described)]


def _blamed(verdict: Verdict) -> tuple[Edit, ...]:
    """A crash or a hang blames no submodule."""
    position = (verdict.detail or {}).get("submodule_call")
    return () if position is None else (("submodule", position),)
