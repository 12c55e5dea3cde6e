"""Writes a review to each requested destination. If one fails, the others are still written."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from farm.model.errors import UsageError
from farm.model.query import Query
from farm.report.terminal import console, plain
from farm.store.database import Database
from farm.store.results import matching
from farm.system import files

from . import Review, data, text


@dataclass(frozen=True)
class Destinations:
    junit: Path | None = None
    markdown: Path | None = None
    json: Path | None = None
    github: bool = False

    def __post_init__(self) -> None:
        for path in self.paths:
            files.require_writable(path)

    @property
    def paths(self) -> list[Path]:
        return [path.resolve() for path in (self.junit, self.markdown, self.json) if path]

    def deliver(self, database: Database, review: Review) -> None:
        head = review.diff.head
        text.print_review(console(), review)
        writers: list[tuple[Path | None, Callable[[], str]]] = [
            (self.markdown, lambda: text.markdown(review)),
            (self.json, lambda: data.as_json(review)),
            (self.junit, lambda: data.as_junit(review, matching(database, head, Query()))),
        ]
        errors = []
        for path, render in writers:
            try:
                if path:
                    with files.atomic_write(path) as file:
                        file.write(render().encode(errors="replace"))
            except UsageError as error:
                errors.append(str(error))
        # Importing the HTTP client takes a while, and elsewhere it would have nothing to do.
        if self.github and os.environ.get("GITHUB_ACTIONS"):
            from farm.report.github import publish

            # Each job of a matrix gets a comment of its own.
            suites = head.selection.suite_paths
            key = repr([os.environ.get("GITHUB_JOB"), *suites, *head.selection.backends, head.selection.query])
            for message in publish(text.markdown(review), os.environ, key):
                console(stderr=True).print(plain(message, "yellow"))
        if errors:
            raise UsageError(" ".join(errors))
