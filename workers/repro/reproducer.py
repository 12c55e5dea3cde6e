"""An executor's part in reproducing a case: it applies edits, tries them, and writes the scripts."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from farm import Call, Case, Unjudgeable
from farm.model import Verdict
from farm.model.protocol import BackendSpec
from farm.system.user_code import folders_loaded_from

from ..outcome import describe_error
from . import edits as editing
from .kernel_script import kernel_scripts
from .literals import comment
from .proposals import proposals
from .shrink import Edit
from .torch_script import TorchScript

if TYPE_CHECKING:
    from ..runner import Runner

_MODULES = ("base64", "faulthandler", "os", "runpy", "subprocess", "sys", "zlib")


class Reproducer:
    def __init__(self, runner: Runner, spec: BackendSpec) -> None:
        self._runner = runner
        self._spec = spec
        self._last: tuple[Case, tuple[Edit, ...], Call] | None = None

    def _call(self, case: Case, edits: tuple[Edit, ...]) -> Call:
        """Each attempt adds one edit to the same list, so the call before that edit is kept."""
        if self._last is None or self._last[:2] != (case, edits[: len(self._last[1])]):
            self._last = (case, (), self._runner.inflate(case))
        for edit in edits[len(self._last[1]) : -1]:
            self._last = (case, (*self._last[1], edit), editing.apply_edit(self._last[2], edit))
        return editing.apply_edit(self._last[2], edits[-1]) if len(edits) > len(self._last[1]) else self._last[2]

    def attempt(self, case: Case, edits: tuple[Edit, ...]) -> Verdict:
        return self._runner.run_case(case, lambda case: self._call(case, edits)).verdict

    def proposals(self, case: Case, edits: tuple[Edit, ...], verdict: Verdict) -> list[Edit]:
        return list(proposals(self._call(case, edits), verdict))

    def scripts(self, case: Case, edits: tuple[Edit, ...], verdict: Verdict, timeout: float) -> list[str] | Verdict:
        """Scripts that may show the failure, the likeliest first, or else why there are none."""
        call = self._call(case, edits)
        staging = self._runner.backend.staging(call, verdict)
        try:
            if staging.kernel and staging.runtime:
                bodies = list(kernel_scripts(staging.runtime, staging.kernel, call, verdict, timeout))
                setup = ["import numpy as np", *staging.setup]
            else:
                bodies = [TorchScript(call, verdict, staging, self._around()).lines(timeout)]
                setup = ["import torch", *self._users_modules(call), *staging.setup]
        except Exception as error:  # noqa: BLE001
            return Verdict("unjudged", str(error) if isinstance(error, Unjudgeable) else describe_error(error))
        variables = _restart_with(self._spec.env) if self._spec.env else []
        title = comment(f"{case.id} on {self._spec.name}{', shrunk' * bool(edits)}")
        return [_assembled([title, comment(verdict.message)], [*variables, *setup, "", *body]) for body in bodies]

    def _users_modules(self, call: Call) -> list[str]:
        """Lines that import what the backend does, and let a context or a suite import what lies beside it."""
        source = (self._spec.context or "").rpartition(":")[0]
        folders = [self._spec.folder] if self._spec.imports or (source and not source.endswith(".py")) else []
        folders += [str(Path(source).parent)] if source.endswith(".py") else []
        folders += filter(None, [self._spec.folder, *folders_loaded_from]) if call.origin else []
        paths = [f"sys.path += {list(dict.fromkeys(folders))!r}"] if folders else []
        return [*paths, *(f"__import__({name!r})" for name in self._spec.imports)]

    def _around(self) -> str | None:
        if self._spec.context is None:
            return None
        source, _, name = self._spec.context.rpartition(":")
        if source.endswith(".py"):
            return f"runpy.run_path({source!r})[{name!r}]()"
        return f"getattr(__import__({source!r}, fromlist=['*']), {name!r})()"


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


def _assembled(header: list[str], body: list[str]) -> str:
    text = "\n".join(body)
    used = [name for name in _MODULES if re.search(rf"(?<![\w.]){name}\.", text)]
    return "\n".join([*header, *[f"import {', '.join(used)}"] * bool(used), text, ""])
