"""Lists the cases that a query selects. Listings are cached for each build of a suite."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from farm.model import Case, Depth, Group
from farm.model.case import explored_key_in
from farm.model.errors import UsageError
from farm.model.protocol import ListingOptions, SuiteIndex, Supervisor
from farm.model.query import Query
from farm.system import cache
from farm.system.files import atomic_write

from . import regressions

_GROUPS_PER_BATCH = 40
# Each test function is a group, and pytest has collected them all before any is listed.
_COLLECTED_GROUPS_PER_BATCH = 1000
_BUILDS_KEPT = 8


def selected_groups(suite_indexes: Sequence[SuiteIndex], query: Query) -> dict[SuiteIndex, list[Group]]:
    """The groups that may hold selected cases. Refuses a query that names what no suite has."""
    for key in ("suite", "op"):
        query.require_known(key, {getattr(group, key) for suite_index in suite_indexes for group in suite_index.groups})
    selected = {suite_index: list(filter(query.may_select, suite_index.groups)) for suite_index in suite_indexes}
    if not any(selected.values()):
        raise no_match_error(query)
    return selected


def batches(suite_index: SuiteIndex, groups: Sequence[Group]) -> Iterator[Sequence[Group]]:
    """Splits groups into batches. An operator's dtypes stay together, because listing them shares work."""
    size = _COLLECTED_GROUPS_PER_BATCH if suite_index.collected else _GROUPS_PER_BATCH
    batch: list[Group] = []
    for _, siblings in groupby(groups, attrgetter("op")):
        batch += siblings
        if len(batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def no_match_error(query: Query, depth: Depth | None = None) -> UsageError:
    deeper = " or a greater --depth" if depth == "quick" else ""
    return UsageError(f"no case matches {query.text!r}. Try fewer terms{deeper}; `farm list` shows what there is.")


def draw_programs(supervisor: Supervisor, keys: Sequence[tuple[Group, str]], options: ListingOptions) -> list[Case]:
    groups = list(dict.fromkeys(group for group, _ in keys))
    listed = supervisor.list_cases(groups, replace(options, explored=tuple(keys))) if keys else []
    return [case for cases in listed for case in cases]


@dataclass(frozen=True)
class Lister:
    query: Query
    depth: Depth
    #: Ids to look for, besides those that the query names. An explored program is listed only if it is named or kept.
    sought: Collection[str] = ()

    @cached_property
    def _named(self) -> list[str]:
        terms = (term for term in self.query.terms if term.key == "case" and not term.negated)
        return [*map(str.lower, self.sought), *(value for term in terms for value in term.values)]

    @cached_property
    def kept(self) -> Sequence[Case]:
        """The explored programs that have failed before. `quick` has none, unless cases are named."""
        stored = regressions.load()
        return stored if self._named or self.depth != "quick" else []

    def cases(self, supervisor: Supervisor, suite_index: SuiteIndex, groups: Sequence[Group]) -> list[Case]:
        """The selected cases of these groups. The supervisor is asked only for what is not cached."""
        options = ListingOptions(self.depth, self.query.only("variant"), trace=self.query.uses("aten"))
        cached = _Cache(suite_index.fingerprint, repr(options))
        listed = {group: cached.read(group) for group in groups}
        if unknown := [group for group in groups if listed[group] is None]:
            for group, cases in zip(unknown, supervisor.list_cases(unknown, options), strict=True):
                listed[group] = cases
                cached.write(group, cases)
        for case in self._explored(supervisor, suite_index, groups, options):
            listed[case.group] = [*(listed[case.group] or ()), case]
        # A group that could not be listed may hold selected cases, so its placeholder always stays.
        return [
            case
            for group, cases in listed.items()
            for case in cases or ()
            if self.query.selects(case) or case == group.placeholder()
        ]

    def _explored(
        self, supervisor: Supervisor, suite_index: SuiteIndex, groups: Sequence[Group], options: ListingOptions
    ) -> list[Case]:
        """The programs that were kept, and those that are named."""
        if not suite_index.weights:
            return []
        kept = [case for case in self.kept if case.group in groups]
        known = {(case.group, explored_key_in(case.id)) for case in kept}
        asked = ((group, id) for group in groups for id in self._named if id.startswith(group.case_id("").lower()))
        keys = {(group, key) for group, id in asked if group in suite_index.weights and (key := explored_key_in(id))}
        return kept + draw_programs(supervisor, sorted(keys - known, key=str), options)

    def all_cases(self, supervisor: Supervisor, suite_indexes: Sequence[SuiteIndex]) -> Iterator[Case]:
        """Every selected case, from one supervisor."""
        found = False
        for suite_index, groups in selected_groups(suite_indexes, self.query).items():
            for batch in batches(suite_index, groups):
                cases = self.cases(supervisor, suite_index, batch)
                found |= bool(cases)
                yield from cases
        if not found:
            raise no_match_error(self.query, self.depth)


class _Cache:
    """One file for each group. Errors are ignored, because the cases can always be listed again."""

    def __init__(self, fingerprint: str | None, options_key: str) -> None:
        self._folder = cache.folder("listings") / _short_hash(fingerprint) if fingerprint else None
        self._options_key = options_key

    def _path(self, folder: Path, group: Group) -> Path:
        return folder / f"{_short_hash(f'{group} {self._options_key} {list(Case.__annotations__)}')}.json"

    def read(self, group: Group) -> list[Case] | None:
        if self._folder:
            with contextlib.suppress(OSError, ValueError, TypeError):
                rows = json.loads(self._path(self._folder, group).read_bytes())
                return [Case(*(tuple(x) if isinstance(x, list) else x for x in row)) for row in rows]  # type: ignore[arg-type]
        return None

    def write(self, group: Group, cases: list[Case]) -> None:
        # A failed listing is not cached, because it may succeed next time.
        if not self._folder or group.placeholder() in cases[:1] + cases[-1:]:
            return
        with contextlib.suppress(OSError, UsageError):
            if not self._folder.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                for old in sorted(self._folder.parent.iterdir(), key=os.path.getmtime)[:-_BUILDS_KEPT]:
                    shutil.rmtree(old, ignore_errors=True)
            with atomic_write(self._path(self._folder, group)) as file:
                file.write(json.dumps([list(vars(case).values()) for case in cases]).encode())


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
