"""What a user asks a run to do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from farm.config import Backend
from farm.expectations import Expectation
from farm.protocol import SuiteSpec
from farm.query import Query
from farm.words import Depth


@dataclass(frozen=True)
class RunRequest:
    suites: tuple[SuiteSpec, ...]
    backends: tuple[Backend, ...]
    query: Query
    depth: Depth = "standard"
    seed: int = 0
    name: str | None = None
    timeout: float = 60.0
    expectations: tuple[Expectation, ...] = ()

    def selection(self) -> dict[str, Any]:
        """What is stored with the run, so that it can be repeated."""
        return {
            "suites": [suite.path or suite.name for suite in self.suites],
            "backends": [backend.spec.name for backend in self.backends],
            "query": self.query.text,
            "depth": self.depth,
            "timeout": self.timeout,
        }
