"""Checks out and builds the base's commit, and starts workers on it."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from farm.cluster.fleet import Fleet, Host, WorkerHandle
from farm.model import Case, Depth, Group, config, registry
from farm.model.case import explored_key_in
from farm.model.config import BackendConfig, Config
from farm.model.errors import UsageError
from farm.model.protocol import SuiteSpec, WorkerSpec
from farm.model.query import Query
from farm.run.listings import Lister
from farm.run.request import RunRequest, project_root
from farm.system import cache, git

from .base_settings import is_outside_git
from .ignored import Ignored

_CHECKOUTS_KEPT = 6


class BaseUnavailable(Exception):
    """The base cannot be run. The message says why."""


def forget_repository_variables() -> None:
    """Git sets these for a hook. With them, git in a clone would change the user's own HEAD and index."""
    for name in ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        os.environ.pop(name, None)


def can_differ(request: RunRequest, backend: BackendConfig, suite: str) -> bool:
    """Whether a checkout of the base would run other code than the change. If not, it would excuse any bug."""
    spec, root = backend.spec, project_root()
    paths = [*spec.user_code, spec.python, *spec.wheels, *(each.path for each in request.suites if each.name == suite)]
    return bool(spec.setup or spec.imports) or any(path and Path(path).is_relative_to(root) for path in paths)


def cases_beside(handle: WorkerHandle | None, depth: Depth, cases: Collection[Case]) -> list[Case]:
    """Every case that this worker has in the groups of these cases. It draws those that were explored again."""
    explored = [case.id for case in cases if explored_key_in(case.id)]
    return _cases_of(handle, Lister(Query(), depth, explored), {case.group for case in cases}.__contains__)


def _cases_of(handle: WorkerHandle | None, lister: Lister, wanted: Callable[[Group], bool]) -> list[Case]:
    if handle is None:
        return []
    indexes = handle.info.suite_indexes
    return [case for x in indexes for case in lister.cases(handle.supervisor, x, list(filter(wanted, x.groups)))]


def selected_cases(
    handle: WorkerHandle | None, request: RunRequest, suites: Collection[str], left_out: Collection[str]
) -> list[Case]:
    """Every case of the groups that the request may select in these suites. `left_out` has `suite/op` names."""

    def is_selected(group: Group) -> bool:
        return group.suite in suites and request.query.may_select(group) and f"{group.suite}/{group.op}" not in left_out

    return _cases_of(handle, Lister(Query(), request.depth), is_selected)


class BaseCheckout:
    """A commit with its submodules and a copy of some ignored files, in the cache."""

    def __init__(self, commit: str, ignored: Ignored, request: RunRequest, settings: Config, fleet: Fleet) -> None:
        self._commit = commit
        self._ignored = ignored
        self._request = request
        self._settings = settings
        self._fleet = fleet
        self._root = ignored.root
        self._cache = cache.DiskCache(cache.folder("checkouts"), _CHECKOUTS_KEPT)

    def close(self) -> None:
        # Ignored files may hold secrets, so their copies are not kept. A submodule's commit may be fetched later.
        is_kept = not (self._ignored.files or ("_folder" in vars(self) and self._lacks_submodule()))
        self._cache.close()
        if not is_kept:
            self._cache.remove(self._key)

    def delete(self) -> None:
        self._cache.close()
        self._cache.remove(self._key)

    @cached_property
    def _key(self) -> str:
        facts = (self._root, self._commit, self._ignored.files, git.repositories(self._root))
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    @property
    def lacks_files(self) -> bool:
        """Whether a test may miss something here that it would find in the user's own checkout of the commit."""
        return self._lacks_submodule() or self._ignored.withheld

    def _lacks_submodule(self) -> bool:
        pinned = (inner for each in git.repositories(self._folder) for inner in git.submodules(each))
        empty = {self._root / inner.relative_to(self._folder) for inner in pinned if not git.is_checked_out(inner)}
        unused = {x for each in git.repositories(self._root) for x in git.submodules(each) if not git.is_checked_out(x)}
        return bool(empty - unused)

    @cached_property
    def _folder(self) -> Path:
        try:
            return self._cache.make(self._key, self._fill)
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
        """The named suites that also exist in the base."""
        found = []
        for suite in (each for each in self._request.suites if each.name in names):
            if suite.path is None or (path := self._moved(suite.path)).exists():
                found.append(replace(registry.find_suites([str(path)])[0], name=suite.name) if suite.path else suite)
        return tuple(found)

    def _backend(self, name: str) -> BackendConfig | None:
        """The backend as the base's farm.toml defines it. None if the change adds the backend."""
        path = self._moved(self._settings.path or Path("farm.toml").resolve())
        if self._settings.path and not path.exists() and is_outside_git(self._settings.path):
            raise BaseUnavailable(f"git does not keep {self._settings.path.name}")
        settings = config.load(path) if path.exists() else Config()
        if name not in settings.backends():
            return None
        (backend,) = settings.select([name])
        spec = backend.spec
        if any(x and self._is_ours(x) for x in (*spec.user_code, spec.python, spec.folder, *spec.wheel_patterns)):
            raise BaseUnavailable(f"its backend {spec.name} would use the change's files")
        return replace(backend, spec=replace(spec, forbidden_folder=str(self._root)))

    def start(self, host: Host, number: int, backend_name: str, names: Collection[str]) -> WorkerHandle | None:
        """Builds the backend and starts a worker, which may be broken. None if the commit lacks it or the suites."""
        request = self._request
        try:
            if not ((suites := self._suites(names)) and (backend := self._backend(backend_name))):
                return None
            workdir = str(self._moved(Path.cwd()))
            worker_spec = WorkerSpec(backend.spec, suites, number, request.seed, request.timeout, workdir)
            return self._fleet.start_worker(host, backend, worker_spec).result()
        except UsageError as error:
            raise BaseUnavailable(str(error)) from None

    def worker(self, head: WorkerHandle, names: Collection[str]) -> WorkerHandle | None:
        """Starts a worker for these suites on the head's device. None if the base lacks the suites or the backend."""
        if (handle := self.start(head.host, head.number, head.backend.spec.name, names)) is None:
            return None
        if handle.problem:
            raise BaseUnavailable(handle.problem)
        if handle.backend.spec.imports and not self._differs(handle, head, self._suites(names)):
            raise BaseUnavailable(f"{head.backend.spec.name} has no setup or wheels that would build it")
        return handle

    def _differs(self, base: WorkerHandle, head: WorkerHandle, suites: Sequence[SuiteSpec]) -> bool:
        """Whether the worker uses any code from the checkout. It may import only a package that is installed."""
        spec = base.backend.spec
        own = spec.setup or spec.wheels or spec.user_code or any(suite.path for suite in suites)
        return bool(own) or base.info.worker.build != head.info.worker.build
