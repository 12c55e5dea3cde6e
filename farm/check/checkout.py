"""Starts workers on the base's own checkout and build, where that can be told apart from the change's."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from farm.model import Case, Depth, Group, config, registry
from farm.model.config import BackendConfig, Config
from farm.model.errors import UsageError
from farm.model.protocol import SuiteSpec, WorkerSpec
from farm.model.query import Query
from farm.run.fleet import Fleet, WorkerHandle
from farm.run.listings import Lister
from farm.run.request import RunRequest, project_root
from farm.system import git
from farm.system.cache import DiskCache

from .base_settings import is_outside_git
from .ignored import Ignored

_CHECKOUTS_KEPT = 6


class BaseUnavailable(Exception):
    """The base cannot be run. The message says why."""


def can_differ(request: RunRequest, backend: BackendConfig, suite: str) -> bool:
    """Otherwise the base would run the very code that the change runs, and excuse whatever that does."""
    spec, root = backend.spec, project_root()
    paths = [spec.context, spec.python, *spec.wheels, *(each.path for each in request.suites if each.name == suite)]
    return bool(spec.setup or spec.imports) or any(path and Path(path).is_relative_to(root) for path in paths)


def cases_of(member: WorkerHandle | None, depth: Depth, wanted: Callable[[Group], bool]) -> list[Case]:
    """Every case of these groups."""
    lister = Lister(Query(), depth)
    return [
        case
        for catalogue in (member.survey.catalogues if member else ())
        if member
        for case in lister.cases(member.supervisor, catalogue, list(filter(wanted, catalogue.groups)))
    ]


class BaseCheckout:
    """A commit with its submodules and a copy of some ignored files, in the cache."""

    def __init__(self, commit: str, ignored: Ignored, request: RunRequest, settings: Config, fleet: Fleet) -> None:
        self._commit = commit
        self._ignored = ignored
        self._request = request
        self._settings = settings
        self._fleet = fleet
        self._root = ignored.root
        self._shelf = DiskCache("checkouts", _CHECKOUTS_KEPT)

    def close(self) -> None:
        self._shelf.close()
        if self._ignored.files:
            # Ignored files may hold secrets, so their copies are not kept.
            self._shelf.remove(self._key)

    @cached_property
    def _key(self) -> str:
        facts = (self._root, self._commit, self._ignored.files, git.repositories(self._root))
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    @property
    def lacks_files(self) -> bool:
        """Whether a test may miss something here that it would find in the user's own checkout of the commit."""
        pinned = (inner for each in git.repositories(self._folder) for inner in git.submodules(each))
        empty = {self._root / inner.relative_to(self._folder) for inner in pinned if not git.is_checked_out(inner)}
        unused = {x for each in git.repositories(self._root) for x in git.submodules(each) if not git.is_checked_out(x)}
        return self._ignored.withheld or bool(empty - unused)

    @cached_property
    def _folder(self) -> Path:
        try:
            return self._shelf.make(self._key, self._fill)
        except OSError as error:
            raise BaseUnavailable(f"{self._commit[:10]} could not be checked out: {error}") from None

    def _fill(self, folder: Path) -> None:
        if not git.clone(self._root, self._commit, folder):
            raise BaseUnavailable(f"git could not check out {self._commit[:10]}")
        self._ignored.copy_to(folder)

    def _is_ours(self, path: str | Path) -> bool:
        return Path(path).is_relative_to(self._root)

    def _moved(self, path: str | Path) -> Path:
        return self._folder / Path(path).relative_to(self._root) if self._is_ours(path) else Path(path)

    def _suites(self, names: Collection[str]) -> tuple[SuiteSpec, ...]:
        """Those that the base has too."""
        found = []
        for suite in (each for each in self._request.suites if each.name in names):
            if suite.path is None or (path := self._moved(suite.path)).exists():
                found.append(replace(registry.find_suites([str(path)])[0], name=suite.name) if suite.path else suite)
        return tuple(found)

    def _backend(self, head: BackendConfig) -> BackendConfig | None:
        """As the base's own farm.toml has it. None if the change adds it."""
        path = self._moved(self._settings.path or Path("farm.toml").resolve())
        if self._settings.path and not path.exists() and is_outside_git(self._settings.path):
            raise BaseUnavailable(f"git does not keep {self._settings.path.name}")
        settings = config.load(path) if path.exists() else Config()
        if head.spec.name not in settings.backends():
            return None
        (backend,) = settings.select([head.spec.name])
        spec = backend.spec
        if any(x and self._is_ours(x) for x in (spec.context, spec.python, spec.folder, *spec.wheel_patterns)):
            raise BaseUnavailable(f"its backend {spec.name} would use the change's files")
        return replace(backend, spec=replace(spec, shunned=str(self._root)))

    def worker(self, head: WorkerHandle, names: Collection[str]) -> WorkerHandle | None:
        """One for these suites, on the same device. None if the base has none of them, or lacks the backend."""
        request = self._request
        try:
            if not ((suites := self._suites(names)) and (backend := self._backend(head.backend))):
                return None
        except UsageError as error:
            raise BaseUnavailable(str(error)) from None
        assignment = WorkerSpec(backend.spec, suites, head.number, request.seed, request.timeout)
        assignment = replace(assignment, workdir=str(self._moved(Path.cwd())))
        try:
            member = self._fleet.enlist(head.host, backend, assignment).result()
        except UsageError as error:
            raise BaseUnavailable(str(error)) from None
        if member.problem:
            raise BaseUnavailable(member.problem)
        if backend.spec.imports and not self._differs(member, head, suites):
            raise BaseUnavailable(f"{head.backend.spec.name} has no setup or wheels that would build it")
        return member

    def _differs(self, base: WorkerHandle, head: WorkerHandle, suites: Sequence[SuiteSpec]) -> bool:
        """Whether anything of the base's own is in use. What a backend imports may have been installed before."""
        spec = base.backend.spec
        own = spec.setup or spec.wheels or spec.context or any(suite.path for suite in suites)
        return bool(own) or base.survey.worker.build != head.survey.worker.build
