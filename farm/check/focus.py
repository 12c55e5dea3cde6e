"""Chooses the cases that a change can affect, and puts the likeliest failures first."""

import fnmatch
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from farm.model import Group
from farm.model.config import Config
from farm.model.protocol import SuiteIndex
from farm.model.query import Query
from farm.model.wording import listed
from farm.run.request import Focus, RunRequest

_UNAFFECTED = "no file that they are made from has changed"
_FILES_NAMED = 3
# A shorter name of an operator is part of too many files' names.
_SHORTEST_NAME = 3
# An edited source outranks a changed file with the operator's name, which outranks any failure rate (0 to 1).
_EDITED_URGENCY, _NAMED_URGENCY = 8, 2


@dataclass
class ChangeFocus(Focus):
    #: None if the changed files are unknown.
    changed: Collection[Path] | None
    only_changed: bool
    settings: Config
    request: RunRequest
    #: Each group's failure rate in recent runs.
    history: Mapping[Group, float]
    deadline: float = math.inf
    is_ignored: Callable[[str], bool] = lambda file: False

    def __post_init__(self) -> None:
        self._files = frozenset(map(str, self.changed or ()))
        self._words = " ".join(_letters(path.stem) for path in self.changed or ())
        self._specs = [backend.spec for backend in self.request.backends]
        self._own_suites = {suite.name for suite in self.request.suites if suite.path}
        #: Notes for the report, about what was selected.
        self.notes: list[str] = []

    @property
    def needs_sources(self) -> bool:
        return self.only_changed or self.deadline < math.inf

    @cached_property
    def _mapped(self) -> dict[Path, list[Query]]:
        """The changed files that match [changes] in farm.toml, each with the queries for the cases it affects."""
        found: dict[Path, list[Query]] = {}
        folder = self.settings.path.parent if self.settings.path else Path.cwd()
        for pattern, queries in self.settings.changes.items():
            for path in (x for x in self.changed or () if _fits(x, folder, pattern)):
                found.setdefault(path, []).extend(queries)
        return found

    def _touched(self, suite_index: SuiteIndex, group: Group) -> bool:
        named = any(query.may_select(group) for queries in self._mapped.values() for query in queries)
        # Git does not say whether an ignored file has changed, and it may have been generated from one that has.
        return named or any(x in self._files or self.is_ignored(x) for x in suite_index.sources.get(group.op, ()))

    def omitted(self, selected: Mapping[SuiteIndex, list[Group]]) -> dict[Group, str]:
        if not self.only_changed:
            return {}
        if doubt := self._why_select_all(selected):
            self.notes.append(f"everything was selected, since {doubt}")
            return {}
        unmapped = any(path not in self._mapped for path in self.changed or ())
        # A built-in suite reads no file of the user's, unless a backend of theirs does.
        custom = any(spec.user_code or spec.imports or spec.setup for spec in self._specs)
        left = {
            group: _UNAFFECTED
            for suite_index, groups in selected.items()
            for group in groups
            if not self._touched(suite_index, group)
            and (group.op in suite_index.sources or not (unmapped and (custom or group.suite in self._own_suites)))
        }
        if left and len(left) == len({group for groups in selected.values() for group in groups}):
            first = next(iter(left))
            self.notes.append(f"the change affects no case, so only {first.op} was run, to show that the backends work")
            return {group: why for group, why in left.items() if (group.suite, group.op) != (first.suite, first.op)}
        return left

    def _why_select_all(self, suite_indexes: Collection[SuiteIndex]) -> str:
        if self.changed is None:
            return "the base is not a clean commit in this checkout's history, so what changed is unknown"
        claimed = {file for suite_index in suite_indexes for files in suite_index.sources.values() for file in files}
        claimed -= {source for spec in self._specs for source in spec.user_code}
        if any(spec.setup for spec in self._specs):
            # A setup may build anything from any file.
            claimed = set()
        unknown = sorted(path.name for path in self.changed if path not in self._mapped and str(path) not in claimed)
        message = f"nothing says what {listed(unknown, _FILES_NAMED)} can affect. [changes] in farm.toml can"
        return message if unknown else ""

    def urgency(self, suite_index: SuiteIndex, group: Group) -> float:
        name = _letters(group.op.rpartition(".")[2])
        name_matches = len(name) >= _SHORTEST_NAME and name in self._words
        # A group with no history is new, so it counts as one that always fails.
        edited = _EDITED_URGENCY if self._touched(suite_index, group) else 0
        return edited + (_NAMED_URGENCY if name_matches else 0) + self.history.get(group, 1)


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
