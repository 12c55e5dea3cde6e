"""Runs in an executor. It applies edits to a case, tries them, and writes the scripts."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from farm import Backend, Call, Case, Unjudgeable
from farm.authoring import ReproTemplate, describe_error
from farm.authoring.triton_kernels import is_interpreting
from farm.model import Verdict
from farm.model.result import ShrunkProgram
from farm.system.user_modules import folders_loaded_from

from ..compilers.hooks import hook_expression
from ..narrowing import Narrowing
from ..process.messages import Edit
from . import edits as editing
from .kernel_script import kernel_scripts
from .literals import comment
from .program_ops import describe
from .proposals import program_proposals, proposals
from .torch_script import TorchScript

if TYPE_CHECKING:
    from ..runner import Runner

_MODULES = ("base64", "faulthandler", "os", "runpy", "subprocess", "sys", "zlib")


class Reproducer:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._spec = runner.spec.backend
        self._last: tuple[Case, tuple[Edit, ...], Call] | None = None

    def _call(self, case: Case, edits: tuple[Edit, ...]) -> Call:
        """Each attempt adds one edit to the same list, so the call before that edit is kept."""
        if self._last is None or self._last[:2] != (case, edits[: len(self._last[1])]):
            self._last = (case, (), self._runner.inflate(case))
        for edit in edits[len(self._last[1]) : -1]:
            self._last = (case, (*self._last[1], edit), editing.apply_edit(self._last[2], edit))
        return editing.apply_edit(self._last[2], edits[-1]) if len(edits) > len(self._last[1]) else self._last[2]

    def try_edits(self, case: Case, edits: tuple[Edit, ...], stage: str, draft: bool) -> Verdict:
        try:
            if stage and (call := self._call(case, edits)).program:
                return self._runner.run_to_stage(stage, call, draft)
        except Exception as error:  # noqa: BLE001  (an edit that cannot be made or judged is just not kept)
            return Verdict("unjudged", describe_error(error))
        return self._runner.run_case(case, lambda case: self._call(case, edits)).verdict

    def propose_edits(self, case: Case, edits: tuple[Edit, ...], verdict: Verdict, only_program: bool) -> list[Edit]:
        # A pytest test has nothing to shrink.
        if self._runner.pytest_suite_of(case):
            return []
        return list((program_proposals if only_program else proposals)(self._call(case, edits), verdict))

    def describe_program(self, case: Case, edits: tuple[Edit, ...]) -> ShrunkProgram | None:
        if not (program := (call := self._call(case, edits)).program):
            return None
        return describe(call, program)

    def write_scripts(
        self, case: Case, edits: tuple[Edit, ...], verdict: Verdict, timeout: float
    ) -> list[str] | Verdict:
        """Scripts that may show the failure, the likeliest first. If there are none, a verdict says why."""
        if suite := self._runner.pytest_suite_of(case):
            return [suite.rerun_script(case, verdict, timeout, self._runner.spec)]
        backend = self._runner.backend
        call = Narrowing(backend.narrows).call(self._call(case, edits))
        # A script that stops at the stage at fault is the one for that stage's maintainers.
        stages = [x for x in backend.earlier_stages() if x.stage == (verdict.detail or {}).get("stage")]
        scripts = [self._scripts(case, edits, call, verdict, each, timeout) for each in (*stages, backend)]
        return [script for each in scripts if isinstance(each, list) for script in each] or scripts[-1]

    def _scripts(
        self, case: Case, edits: tuple[Edit, ...], call: Call, verdict: Verdict, backend: Backend, timeout: float
    ) -> list[str] | Verdict:
        template = backend.repro_template(call, verdict.message)
        try:
            if template.runtime:
                bodies = list(kernel_scripts(template.runtime, template.kernel, call, verdict, timeout))
                setup = ["import numpy as np", *template.setup]
            else:
                setup, body = self._torch_script(call, verdict, template, timeout)
                bodies = [body]
        except Exception as error:  # noqa: BLE001
            return Verdict("unjudged", str(error) if isinstance(error, Unjudgeable) else describe_error(error))
        env = {**self._spec.env, **({"TRITON_INTERPRET": "1"} if call.origin and is_interpreting() else {})}
        variables = _restart_with(env) if env else []
        title = comment(f"{case.id} on {self._spec.name}{', shrunk' if edits else ''}")
        return [_assemble([title, comment(verdict.message)], [*variables, *setup, "", *body]) for body in bodies]

    def _torch_script(
        self, call: Call, verdict: Verdict, template: ReproTemplate, timeout: float
    ) -> tuple[list[str], list[str]]:
        """A script's setup and its body."""
        backend = self._custom_backend()
        context = self._spec.context and f"{hook_expression(self._spec.context)}()"
        setup = ["import torch", *(["import farm.authoring"] if backend else []), *self._import_lines(call)]
        setup += [*template.setup, *(template.context_setup if context else ())]
        if template.inside_context:
            setup, context = [*setup, f"(mode := {context}).__enter__()"], None
        return setup, TorchScript(call, verdict, template, context, backend).lines(timeout)

    def _import_lines(self, call: Call) -> list[str]:
        """Lines that import the backend's modules, and let the user's files import the files beside them."""
        files = [source for source in self._spec.user_code if source.endswith(".py")]
        folders = [self._spec.folder] if self._spec.imports or files != self._spec.user_code else []
        folders += [str(Path(file).parent) for file in files]
        if origin := call.origin:
            # Two folders may have helpers of one name.
            own_first = sorted(folders_loaded_from, key=lambda folder: (f"{folder}/" not in origin, -len(folder)))
            folders += filter(None, [self._spec.folder, *own_first])
        paths = [f"sys.path += {list(dict.fromkeys(folders))!r}"] if folders else []
        return [*paths, *(f"__import__({name!r})" for name in self._spec.imports)]

    def _custom_backend(self) -> str | None:
        """An expression that constructs the backend, if a script has to call its `compute`."""
        backend = self._runner.backend
        if type(backend).compute is Backend.compute:
            return None
        return f"{hook_expression(self._spec.implementation)}(farm.authoring.{backend.options!r})"


def _restart_with(env: Mapping[str, str]) -> list[str]:
    """Lines that start the script again with these variables. Many, such as PYTHONPATH, are read only at the start."""

    def absolute(paths: str) -> str:
        return os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))

    # The script may be run from any folder.
    variables = {name: absolute(value) if value and name.endswith("PATH") else value for name, value in env.items()}
    return [
        f"ENV = {variables!r}",
        "if not ENV.items() <= os.environ.items():",
        "    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ENV)",
    ]


def _assemble(header: list[str], body: list[str]) -> str:
    text = "\n".join(body)
    used = [name for name in _MODULES if re.search(rf"(?<![\w.]){name}\.", text)]
    imports = [f"import {', '.join(used)}"] if used else []
    return "\n".join([*header, *imports, text, ""])
