"""Chooses the cases that a change can affect, and puts the likeliest failures first."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path

from farm.model import Group
from farm.model.config import Config
from farm.model.protocol import SuiteIndex
from farm.model.query import Query
from farm.run.request import Focus, RunRequest

_UNAFFECTED = "no file that they are made from has changed"
_FILES_NAMED = 3


class ChangeFocus(Focus):
    def __init__(
        self,
        changed: Collection[Path] | None,
        only_changed: bool,
        settings: Config,
        request: RunRequest,
        history: Mapping[Group, float],
        deadline: float = math.inf,
        is_ignored: Callable[[str], bool] = lambda file: False,
    ) -> None:
        """`changed` is None where that is unknown. `history` has the share of recent runs in which a group failed."""
        self._changed = changed
        self._only_changed = only_changed
        self._settings = settings
        self._specs = [backend.spec for backend in request.backends]
        self._own_suites = {suite.name for suite in request.suites if suite.path}
        self._history = history
        self._is_ignored = is_ignored
        self.deadline = deadline
        self.late = "the budget ran out"
        #: What the report should say about the choice.
        self.notes: list[str] = []

    @cached_property
    def _mapped(self) -> dict[Path, list[Query]]:
        """The changed files that farm.toml speaks of, each with the queries for what it affects."""
        found: dict[Path, list[Query]] = {}
        folder = self._settings.path.parent if self._settings.path else Path.cwd()
        for pattern, queries in self._settings.changes.items():
            for path in (x for x in self._changed or () if _fits(x, folder, pattern)):
                found.setdefault(path, []).extend(queries)
        return found

    @cached_property
    def _files(self) -> frozenset[str]:
        return frozenset(map(str, self._changed or ()))

    def _touched(self, catalogue: SuiteIndex, group: Group) -> bool:
        named = any(query.may_select(group) for queries in self._mapped.values() for query in queries)
        # Git does not say whether an ignored file has changed, and it may have been generated from one that has.
        return named or any(x in self._files or self._is_ignored(x) for x in catalogue.sources.get(group.op, ()))

    def omitted(self, selected: Mapping[SuiteIndex, list[Group]]) -> dict[Group, str]:
        if not self._only_changed:
            return {}
        if doubt := self._doubt(selected):
            self.notes.append(f"everything was selected, since {doubt}")
            return {}
        unmapped = any(path not in self._mapped for path in self._changed or ())
        # A built-in suite reads no file of the user's, unless a backend of theirs does.
        custom = any(spec.context or spec.imports or spec.setup for spec in self._specs)
        left = {
            group: _UNAFFECTED
            for catalogue, groups in selected.items()
            for group in groups
            if not self._touched(catalogue, group)
            and (group.op in catalogue.sources or not (unmapped and (custom or group.suite in self._own_suites)))
        }
        if left and len(left) == len({group for groups in selected.values() for group in groups}):
            first = next(iter(left))
            self.notes.append(f"the change affects no case, so only {first.op} was run, to show that the backends work")
            return {group: why for group, why in left.items() if (group.suite, group.op) != (first.suite, first.op)}
        return left

    def _doubt(self, catalogues: Collection[SuiteIndex]) -> str:
        if self._changed is None:
            return "the base is not a clean commit in this checkout's history, so what changed is unknown"
        claimed = {file for catalogue in catalogues for files in catalogue.sources.values() for file in files}
        claimed -= {spec.context.rpartition(":")[0] for spec in self._specs if spec.context}
        if any(spec.setup for spec in self._specs):
            # A setup may build anything from any file.
            claimed = set()
        unknown = sorted(path.name for path in self._changed if path not in self._mapped and str(path) not in claimed)
        more = f" and {len(unknown) - _FILES_NAMED:,} more" * (len(unknown) > _FILES_NAMED)
        said = f"nothing says what {', '.join(unknown[:_FILES_NAMED])}{more} can affect. [changes] in farm.toml can"
        return said if unknown else ""

    @cached_property
    def _words(self) -> str:
        return " ".join(_letters(path.stem) for path in self._changed or ())

    def urgency(self, catalogue: SuiteIndex, group: Group) -> float:
        name = _letters(group.op.rpartition(".")[2])
        namesake = len(name) > 2 and name in self._words
        # What has no history is new, and what fails now and then is fragile.
        return 8 * self._touched(catalogue, group) + 2 * namesake + self._history.get(group, 1)


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _fits(path: Path, folder: Path, pattern: str) -> bool:
    """`*` matches across folders, and a folder's name matches all that is in it."""
    spelled = pattern.replace("\\", "/").removeprefix("./").strip("/").replace("**/", "*")
    while spelled.startswith("../"):
        folder, spelled = folder.parent, spelled[3:]
    if not path.is_relative_to(folder):
        return False
    return any(fnmatch.fnmatchcase(path.relative_to(folder).as_posix(), x) for x in (spelled, f"{spelled}/*"))
