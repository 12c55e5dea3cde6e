"""Expectations: failures that are known, and why. See docs/expectations.md."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import Field

from farm.model import toml_file
from farm.model.config import Config
from farm.model.errors import UsageError, match_name
from farm.model.expectation import EXCUSABLE, REMOVED, SHIPPED, Expectation
from farm.model.query import parse
from farm.model.toml_file import InvalidEntry, Table

_SHIPPED = Path(__file__).with_name("shipped")


class _Entry(Table):
    query: str
    status: str | list[str]
    reason: str
    versions: dict[str, str] = Field(default={})


class _File(Table):
    expect: list[_Entry] = Field(default=[])


def load(config: Config, given: Sequence[Path] = ()) -> list[Expectation]:
    """The user's expectations, from the given or the configured files, and then those that come with the farm."""
    found = [each for path in given or config.expectations for each in read(path)]
    return [*found, *(_shipped() if config.shipped_expectations else ())]


@cache
def _shipped() -> list[Expectation]:
    found: list[Expectation] = []
    for path in sorted(_SHIPPED.glob("*.toml")):
        shipped = [replace(each, kind=path.stem, place=SHIPPED) for each in read(path)]
        found += [*shipped, *(replace(each, only_in_torch=True) for each in shipped)]
    return found


def read(path: Path) -> list[Expectation]:
    return toml_file.load(path, "expectations", partial(_interpret, path))


def _interpret(path: Path, document: dict[str, Any], text: str) -> list[Expectation]:
    if isinstance(document.get("expect"), dict):
        raise InvalidEntry(["expect"], "write [[expect]], with two brackets, above each entry.")
    file = toml_file.validate(_File, document, lambda depth: (_File if depth == 1 else _Entry).model_fields)
    lines = toml_file.header_lines("expect", text) or [1] * len(file.expect)
    return [
        _expectation(n, entry, f"{path}:{line}")
        for n, (entry, line) in enumerate(zip(file.expect, lines, strict=False))
    ]


def _expectation(position: int, entry: _Entry, place: str) -> Expectation:
    at = partial(toml_file.at, "expect", position)
    with at("query"):
        if not (query := parse(entry.query)).terms:
            raise UsageError("an empty query would excuse everything. If you mean that, write op:*.")
        if query.uses("known") or query.uses("finding"):
            raise UsageError("known: and finding: depend on the expectations, so they cannot be used in one.")
    if not entry.reason.strip():
        raise InvalidEntry(["expect", position, "reason"], "say why this is expected, for whoever meets it next.")
    with at("status"):
        typed = entry.status.split(",") if isinstance(entry.status, str) else entry.status
        named = [match_name("status", name, (*EXCUSABLE, REMOVED)) for name in typed or [""]]
    if REMOVED in named and query.about_cases("backend") != query:
        message = "a removed case has no result, so this query may ask only about cases and backends."
        raise InvalidEntry(["expect", position, "query"], message)
    with at("versions"):
        versions = {name.lower(): _versions(wanted) for name, wanted in entry.versions.items()}
    statuses = tuple(status for name in named for status in EXCUSABLE if status == name)
    return Expectation(query, statuses, " ".join(entry.reason.split()), place, versions, removal=REMOVED in named)


def _versions(wanted: str) -> SpecifierSet:
    # A bare 2.13 means each of its patch releases.
    bare = re.fullmatch(r"\d+(\.\d+)*", wanted.strip())
    try:
        return SpecifierSet(f"=={bare[0]}.*" if bare else wanted)
    except InvalidSpecifier:
        raise UsageError(f'{wanted!r} is not a range of versions, such as "2.13" or ">=2.11,<2.14".') from None
