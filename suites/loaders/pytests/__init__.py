"""A team's ordinary pytest tests as a suite, with any kernels that lie among them. See docs/pytest.md."""

import hashlib
import os
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pytest
import torch

from farm import Call, Case, Depth, Group, Unjudgeable
from farm.model import Detail, Result, Verdict
from farm.model.errors import UsageError
from farm.model.protocol import BackendFixture, WorkerSpec
from farm.model.pytests import COLLECTION, NO_DTYPE, TEST, CaseNamer, first_dtype, is_teardown, op_of
from farm.model.suite_files import kernel_files
from farm.system.user_code import load_file

from ..files import FileSuite
from ..imports import ImportGraph
from .repro import rerun_script
from .session import Session, Uncollected

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


class PytestSuite(FileSuite):
    def __init__(self, name: str, path: Path) -> None:
        self._path = path
        self._session = Session(path)
        self._tests: dict[str, pytest.Item | Uncollected] = {}
        self._cases: dict[Group, list[Case]] = {}
        namer = CaseNamer(name)
        tests: list[pytest.Item | Uncollected] = [*self._session.uncollected, *self._session.items]
        for test in tests:
            if isinstance(test, Uncollected):
                case = namer.case(_names_of(test.path, test.node, path), COLLECTION)
            else:
                case = _case_of(test, path, namer)
            self._tests[case.id] = test
            self._cases.setdefault(case.group, []).append(replace(case, recipe=(_place_of(test.path, path),)))
        #: Backends that collect different tests must not share a listing.
        self.collected = hashlib.sha256(repr(sorted(self._tests)).encode()).hexdigest() if tests else ""
        # A file that pytest has imported is not run again, and one that it could not has its result already.
        broken = {x.path for x in self._session.uncollected}
        files = [file for file in kernel_files(path) if broken.isdisjoint((file, *file.parents))]
        imported = self._session.modules_of(files)
        modules = {x: imported.get(x.resolve()) or load_file(x) for x in files if x != path or x in imported}
        super().__init__(name, path, modules)
        if not (self._cases or self.groups()):
            raise UsageError(
                f"{path} has no kernels, and pytest collects no tests there. "
                "Declare one with @farm.kernel, or see what `pytest --collect-only` says."
            )

    def groups(self) -> Sequence[Group]:
        return list(dict.fromkeys([*super().groups(), *self._cases]))

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        return [*super().cases(group, depth, wanted), *self._cases.get(group, ())]

    def inflate(self, case: Case, seed: int) -> Call:
        if case.variant == TEST:
            raise Unjudgeable("an ordinary test makes its own inputs")
        return super().inflate(case, seed)

    def _python_files(self) -> dict[str, set[Path]]:
        python = {op: set(files) for op, files in self._files.items()}
        unknown = set()
        for group, cases in self._cases.items():
            for test in (self._tests[case.id] for case in cases):
                python.setdefault(group.op, set()).add(test.path)
                # What a doctest or a file in another language imports cannot be read from it.
                if not isinstance(test, pytest.Function) or group.op in self._files:
                    unknown.add(group.op)
        plugins = list(filter(ImportGraph().is_users, self._session.plugin_files()))
        conftests = {file: _conftests_above(file) for file in set().union(*python.values())}
        return {
            op: files.union(plugins, *(conftests[x] for x in files))
            for op, files in python.items()
            if op not in unknown
        }

    def run_test(self, case: Case, backend: BackendFixture, alone: bool) -> Result:
        if is_teardown(case):
            return self._session.tear_down(case.id)
        test = self._tests.get(case.id) or self._uncollected_for(case)
        if test is None:
            why = "pytest does not collect it in this process. Its id may change from one collection to the next"
            return Result(case.id, Verdict("missing", why))
        if isinstance(test, Uncollected):
            return Result(case.id, test.verdict, log=test.log)
        result = self._session.run(case.id, test, backend, alone)
        if result.verdict.status != "fail":
            return result
        return replace(result, verdict=replace(result.verdict, detail=_failure_detail(test)))

    def close(self) -> None:
        self._session.close()

    def _uncollected_for(self, case: Case) -> Uncollected | None:
        """Another backend listed the test, and here its file is skipped or broken."""
        for test in self._session.uncollected:
            op = op_of(_names_of(test.path, test.node, self._path))
            if not op or case.op.startswith(f"{op}."):
                return test
        return None

    def rerun_script(self, case: Case, verdict: Verdict, timeout: float, spec: WorkerSpec) -> str:
        test = self._tests.get(case.id) or self._uncollected_for(case)
        assert test is not None
        inner = test.nodeid.partition("::")[2] if isinstance(test, pytest.Item) else ""
        address = f"{test.path}::{inner}" if inner else str(test.path)
        # xdist would hide how a process died.
        selection = [address, "-n0"] if self._session.asks_for_xdist else [address]
        return rerun_script(case, selection, spec.backend, verdict, timeout, spec.seed)


@cache
def _place_of(path: Path, suite: Path) -> str:
    return os.path.relpath(path, suite)


def _names_of(path: Path, node: pytest.Item | pytest.Collector | None, suite: Path) -> list[str]:
    """A test is named by its place below the suite, which does not depend on where pytest was started."""
    place = Path(_place_of(path, suite))
    inside = list(dropwhile(lambda x: not isinstance(x, pytest.File), node.listchain() if node else ()))[1:]
    return [*(part.removesuffix(".py") for part in place.parts), *(x.name for x in inside)]


def _case_of(item: pytest.Item, suite: Path, namer: CaseNamer) -> Case:
    names = _names_of(item.path, item, suite)
    function, _, parameters = item.name.partition("[")
    # pytest calls a dtype among the parameters `dtype0`, so its name does not tell.
    dtype = first_dtype(filter(_is_dtype, _parameters(item).values()))
    return namer.case([*names[:-1], function], parameters.removesuffix("]"), None if dtype == NO_DTYPE else dtype)


def _is_dtype(value: object) -> bool:
    return isinstance(value, (torch.dtype, np.dtype)) or (isinstance(value, type) and issubclass(value, np.generic))


def _parameters(item: pytest.Item) -> dict[str, object]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def _failure_detail(item: pytest.Item) -> Detail:
    """For `farm show`: what pytest calls the test, and the values behind parameter ids such as `shape3`."""
    return {
        "where": item.nodeid,
        "inputs": [f"{name} = {_SHORT.repr(value)}" for name, value in _parameters(item).items()],
    }


def _conftests_above(file: Path) -> list[Path]:
    return [conftest for folder in file.parents if (conftest := folder / "conftest.py").is_file()]
