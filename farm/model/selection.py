"""What runs have selected, and whether one selection holds another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import Case, Group, registry
from .query import Query, Term, parse

if TYPE_CHECKING:
    from farm.store.runs import Run


@dataclass(frozen=True)
class Part:
    """The cases of some suites that match a query, on some backends. All are given by name."""

    suites: tuple[str, ...]
    backends: tuple[str, ...]
    query: Query

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Part:
        return cls(tuple(record["suites"]), tuple(record["backends"]), parse(record["query"]))

    def record(self) -> dict[str, Any]:
        return {"suites": list(self.suites), "backends": list(self.backends), "query": self.query.text}

    def may_select(self, group: Group) -> bool:
        return group.suite in self.suites and self.query.may_select(group)

    def selects(self, column: str, case: Case) -> bool:
        """A case does not always know its ATen ops, so terms about those are taken to hold."""
        matches = all(term.key == "aten" or term.accepts(case) for term in self.query.terms)
        named = case.suite in self.suites and column.partition(".")[0] in self.backends
        # A group that could not be listed may hold selected cases.
        return named and (matches or case == case.group.placeholder())


def of_run(run: Run) -> Part:
    backends = dict.fromkeys(column.partition(".")[0] for column in run.backends)
    return Part(tuple(registry.stored_suites(run.selection)), tuple(backends), parse(run.selection["query"]))


def same_suite(one: str, its_selection: Mapping[str, Any], other: str, other_selection: Mapping[str, Any]) -> bool:
    """Whether a stored suite is the other, later one.

    In a project they must have the same place, unless the first has moved away. Elsewhere only the name is known.
    """
    root, later_root = its_selection.get("root"), other_selection.get("root")
    same_name = registry.suite_name(one) == registry.suite_name(other)
    if not (root and later_root and Path(one).is_relative_to(root) and Path(other).is_relative_to(later_root)):
        return same_name
    there = Path(later_root, Path(one).relative_to(root))
    return other in (one, str(there)) or (same_name and Path(other).exists() and not there.exists())


def implies(narrow: Query, wide: Query) -> bool:
    """Whether every case that the first selects is sure to match the second."""
    return all(_implied(term, narrow) for term in wide.terms)


def _implied(term: Term, query: Query) -> bool:
    lists = (x.values for x in query.terms if (x.key, x.comparison, x.negated) == (term.key, ":", False))
    return term in query.terms or (not term.negated and any(all(map(term.names, values)) for values in lists))
