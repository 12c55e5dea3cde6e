"""What a user asks a run to do."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.model import Depth, Group
from farm.model.protocol import SuiteIndex, SuiteSpec
from farm.model.query import Query
from farm.model.selection import Part
from farm.system import git

if TYPE_CHECKING:
    from farm.analysis.expectations import Expectation
    from farm.model.config import BackendConfig
    from farm.store.runs import Run


class Priority(IntEnum):
    """Who gets a host first."""

    CHECK = 0
    RUN = 1
    SCHEDULED = 2


class Focus:
    """Which of the selected groups to run, and which first. This one takes all, and has no favourites."""

    #: By `time.monotonic`. No shard starts after it.
    deadline = math.inf
    late = ""

    def omitted(self, selected: Mapping[SuiteIndex, list[Group]]) -> dict[Group, str]:
        """Those to leave out, each with why."""
        return {}

    def urgency(self, catalogue: SuiteIndex, group: Group) -> float:
        """With a deadline, the highest go first."""
        return 0


@dataclass(frozen=True)
class RunRequest:
    suites: tuple[SuiteSpec, ...]
    backends: tuple[BackendConfig, ...]
    query: Query
    depth: Depth = "standard"
    seed: int = 0
    name: str | None = None
    timeout: float = 60.0
    expectations: tuple[Expectation, ...] = ()
    #: How many seconds a backend with no worker waits for one.
    wait: float = 0.0
    focus: Focus = field(default_factory=Focus)
    #: More to store with the selection, as JSON values.
    origin: Mapping[str, Any] = field(default_factory=dict)
    #: If there are any, only the cases that one of them selects are run.
    parts: tuple[Part, ...] = ()
    #: What farm.toml says about how results are judged, by title.
    settings: Mapping[str, str] = field(default_factory=dict)

    def source_folders(self) -> list[Path]:
        """Those of the user's own suites and contexts."""
        contexts = ((backend.spec.context or "").rpartition(":")[0] for backend in self.backends)
        paths = map(Path, filter(None, (*(suite.path for suite in self.suites), *contexts)))
        return [path if path.is_dir() else path.parent for path in paths if path.is_absolute()]

    def selection(self) -> dict[str, Any]:
        """What is stored with the run, so that it can be repeated."""
        return {
            "suites": [suite.path or suite.name for suite in self.suites],
            "suite_names": [suite.name for suite in self.suites],
            "parts": [part.record() for part in self.parts],
            "backends": [backend.spec.name for backend in self.backends],
            "compiling": [backend.spec.name for backend in self.backends if backend.compiles],
            "query": self.query.text,
            "depth": self.depth,
            "timeout": self.timeout,
            "root": str(project_root()),
            **self.origin,
        }


def project_root() -> Path:
    return git.repository_root() or Path.cwd().resolve()


def local_path(path: str, run: Run) -> str:
    """A path that a run stored, as it is in this checkout. A built-in suite's name stays as it is."""
    root = run.selection.get("root")
    if root and Path(path).is_relative_to(root):
        here = project_root() / Path(path).relative_to(root)
        # If this is the same project, a file that it has lost must not be taken from another checkout.
        if here.exists() or (run.commit and git.commit_of(run.commit)):
            return str(here)
    return path
