"""Builds one commit in a clone, and runs the target's cases there."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from farm.check import ignored
from farm.check.checkout import BaseCheckout, BaseUnavailable, cases_beside
from farm.cluster.fleet import Fleet, Host
from farm.model import backend_of, registry
from farm.model.config import BackendConfig, Config
from farm.model.errors import IncompleteError
from farm.model.protocol import SuiteSpec
from farm.model.query import Query
from farm.run.request import RunRequest, local_path, project_root
from farm.system import git

from . import search
from .target import Target

#: Runs the case with this id once, in a fresh process, and gives its outcome.
Try = Callable[[str], str]


class Commits:
    """The user's checkout is only read."""

    def __init__(self, target: Target, settings: Config, fleet: Fleet) -> None:
        run = target.run
        self._settings, self._fleet = settings, fleet
        self._failures = {failure.case.id: failure for failure in target.failures}
        self._names = {failure.case.suite for failure in target.failures}
        self._backend = settings.backends().get(name := backend_of(target.column)) or settings.select([name])[0]
        self._host, self._number = _device(fleet, self._backend, target)
        paths = {name: local_path(path, run) for name, path in run.selection.suite_paths.items() if name in self._names}
        suites = tuple(_suite(name, path) for name, path in paths.items())
        self._request = RunRequest(suites, (), Query(), run.selection.depth, run.seed, timeout=run.selection.timeout)
        self._copied = _files_to_copy(self._backend, settings, suites)

    @contextlib.contextmanager
    def built(self, commit: str) -> Iterator[Try]:
        """Raises BaseUnavailable if the commit does not build or load. The clone is deleted afterwards."""
        checkout = BaseCheckout(commit, self._copied, self._request, self._settings, self._fleet)
        with contextlib.ExitStack() as stack:
            stack.callback(checkout.delete)
            if handle := checkout.start(self._host, self._number, self._backend.spec.name, self._names):
                stack.callback(handle.supervisor.close)
                if handle.problem:
                    raise BaseUnavailable(handle.problem)
            failed = [failure.case for failure in self._failures.values()]
            listed = {case.id: case for case in cases_beside(handle, self._request.depth, failed)}

            def run_once(name: str) -> str:
                if self._failures[name].case.group.placeholder().id in listed:
                    raise BaseUnavailable("its cases could not be listed")
                if handle is None or name not in listed:
                    return search.ABSENT
                if (verdict := handle.supervisor.run_alone(listed[name]).verdict).status == "missing":
                    raise BaseUnavailable(verdict.message)
                return search.outcome(verdict, self._failures[name].result.verdict)

            yield run_once


def _suite(name: str, path: str) -> SuiteSpec:
    """How a user's suite is loaded may differ from commit to commit, so each clone finds that out."""
    return SuiteSpec(name, "", path) if Path(path).is_absolute() else registry.find_suites([path])[0]


def _device(fleet: Fleet, backend: BackendConfig, target: Target) -> tuple[Host, int]:
    """The device on which the failure was seen, if the fleet has it, or else the first one."""
    offers = [(host, host.devices(backend)) for host in fleet.hosts()]
    for host, numbers in offers:
        for name, number in target.devices:
            if name == host.name and (numbers is None or number in numbers):
                return host, number
    for host, numbers in offers:
        if numbers is None or numbers:
            return host, numbers[0] if numbers else 0
    raise IncompleteError(f"no host of the cluster offers {backend.spec.name}. See `farm cluster status`.")


def _files_to_copy(backend: BackendConfig, settings: Config, suites: tuple[SuiteSpec, ...]) -> ignored.Ignored:
    """What no commit has, and the cases need. A build gets no ignored files, or it could reuse a later commit's."""
    root, spec = project_root(), backend.spec
    data = ignored.Ignored(root) if spec.setup or spec.wheel_patterns else ignored.find(root, ())
    named = [Path(x) for x in (settings.path, *spec.user_code, *(suite.path for suite in suites)) if x]
    return data.adding([path for path in named if path.is_relative_to(root) and git.content("HEAD", path) is None])
