"""Starts workers on the base's own checkout and build, where that can be told apart from the change's."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from farm import config, git, plugins
from farm.cache import Shelf
from farm.config import Backend, Config
from farm.errors import UsageError
from farm.protocol import Assignment, SuiteSpec, WorkerLost
from farm.query import Query
from farm.run.fleet import Fleet, Member
from farm.run.listings import Lister
from farm.run.request import RunRequest, project_root
from farm.words import Case

_CHECKOUTS_KEPT = 4


class Impossible(Exception):
    """The base cannot be run. The message says why."""


class Checkout:
    def __init__(self, commit: str, request: RunRequest, settings: Config, fleet: Fleet) -> None:
        self._commit = commit
        self._request = request
        self._settings = settings
        self._fleet = fleet
        self._root = project_root()
        self._shelf = Shelf("checkouts", _CHECKOUTS_KEPT)
        self._folder: Path | None = None

    def close(self) -> None:
        self._shelf.close()

    def tells_apart(self, backend: Backend, suite: str) -> bool:
        """Otherwise the base would run the very code that the change runs, and excuse whatever that does."""
        spec = backend.spec
        paths = [spec.context, *spec.wheels, *(each.path for each in self._request.suites if each.name == suite)]
        return bool(spec.setup or spec.imports) or any(path and self._is_ours(path) for path in paths)

    def _is_ours(self, path: str | Path) -> bool:
        return Path(path).is_relative_to(self._root)

    def _moved(self, path: str | Path) -> Path:
        if self._folder is None:
            key = hashlib.sha256(repr((self._root, self._commit)).encode()).hexdigest()[:32]
            self._folder = self._shelf.make(key, self._clone)
        return self._folder / Path(path).relative_to(self._root) if self._is_ours(path) else Path(path)

    def _clone(self, folder: Path) -> None:
        if not git.clone(self._root, self._commit, folder):
            raise Impossible(f"git could not check out {self._commit[:10]}")

    def _suites(self, names: set[str]) -> tuple[SuiteSpec, ...]:
        """Those that the base has too."""
        found = []
        for suite in (each for each in self._request.suites if each.name in names):
            if suite.path is None or (path := self._moved(suite.path)).exists():
                found.append(replace(plugins.find_suites([str(path)])[0], name=suite.name) if suite.path else suite)
        return tuple(found)

    def _backend(self, head: Backend) -> Backend:
        """As the base's own farm.toml has it."""
        path = self._settings.path and self._moved(self._settings.path)
        settings = config.load(path) if path and path.exists() else Config()
        (backend,) = settings.select([head.spec.name])
        spec = backend.spec
        if any(x and self._is_ours(x) for x in (spec.context, spec.python, spec.folder, *spec.wheel_patterns)):
            raise Impossible(f"its backend {spec.name} would use the change's files")
        return replace(backend, spec=replace(spec, shunned=str(self._root)))

    def worker(self, head: Member, cases: Sequence[Case]) -> tuple[Member | None, dict[str, Case]]:
        """One on the same device, and those of the cases that the base has. With none of them, there is no worker."""
        request = self._request
        try:
            if not (suites := self._suites({case.suite for case in cases})):
                return None, {}
            backend, library = self._backend(head.backend), plugins.part("kernel-library")
            assignment = Assignment(backend.spec, suites, library, head.number, request.seed, request.timeout)
            assignment = replace(assignment, workdir=str(self._moved(Path.cwd())))
            member = self._fleet.enlist(head.host, backend, assignment).result()
            if member.problem:
                raise Impossible(member.problem)
            if backend.spec.imports and not self._differs(member, head, suites):
                raise Impossible(f"{head.backend.spec.name} has no setup or wheels that would build it")
            return member, self._listed(member, cases)
        except (UsageError, WorkerLost) as error:
            raise Impossible(str(error)) from None

    def _differs(self, base: Member, head: Member, suites: Sequence[SuiteSpec]) -> bool:
        """Whether anything of the base's own is in use. What a backend imports may have been installed before."""
        spec = base.backend.spec
        own = spec.setup or spec.wheels or spec.context or any(suite.path for suite in suites)
        return bool(own) or base.survey.worker.build != head.survey.worker.build

    def _listed(self, member: Member, cases: Sequence[Case]) -> dict[str, Case]:
        groups, names = {case.group for case in cases}, {case.id for case in cases}
        lister = Lister(Query(), self._request.depth)
        listed = [
            case
            for catalogue in member.survey.catalogues
            for case in lister.cases(member.supervisor, catalogue, [x for x in catalogue.groups if x in groups])
        ]
        if unlisted := [case for case in listed if case == case.group.placeholder() and case.id not in names]:
            raise Impossible(f"it could not list the cases of {unlisted[0].op}")
        return {case.id: case for case in listed if case.id in names}
