"""What a user asks a run to do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm.model import Depth, Group
from farm.model.config import BackendConfig
from farm.model.expectation import Expectation
from farm.model.protocol import BackendSpec, SuiteIndex, SuiteSpec, WorkerSpec
from farm.model.query import Query
from farm.model.run import Run
from farm.model.selection import DEFAULT_TIMEOUT, Part, Selection
from farm.system import git

from .exploration import Exploration


class Focus:
    """Chooses which of the selected groups to run, and in which order. This default runs all of them."""

    #: By `time.monotonic`. No shard starts after it.
    deadline = math.inf

    @property
    def needs_sources(self) -> bool:
        """Whether it chooses by the files that each operator is made from."""
        return False

    def omitted(self, selected: Mapping[SuiteIndex, list[Group]]) -> dict[Group, str]:
        """The groups to leave out, each with the reason."""
        return {}

    def urgency(self, suite_index: SuiteIndex, group: Group) -> float:
        """If there is a deadline, the groups with the highest urgency run first."""
        return 0


@dataclass(frozen=True)
class RunRequest:
    suites: tuple[SuiteSpec, ...]
    backends: tuple[BackendConfig, ...]
    query: Query
    depth: Depth = "standard"
    seed: int = 0
    name: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    expectations: tuple[Expectation, ...] = ()
    #: How many seconds a backend with no worker waits for one.
    wait: float = 0.0
    focus: Focus = field(default_factory=Focus)
    #: Where the request came from: the fields of its selection that the fields above do not give.
    origin: Selection = field(default_factory=Selection)
    #: If there are any, only the cases that one of them selects are run.
    parts: tuple[Part, ...] = ()
    #: What farm.toml says about how results are judged, by title.
    settings: Mapping[str, str] = field(default_factory=dict)
    exploration: Exploration | None = None

    def source_folders(self) -> list[Path]:
        """The folders of the user's own suites and contexts."""
        contexts = (source for backend in self.backends for source in backend.spec.user_code)
        paths = map(Path, filter(None, (*(suite.path for suite in self.suites), *contexts)))
        return [path if path.is_dir() else path.parent for path in paths if path.is_absolute()]

    def worker_spec(self, backend: BackendSpec) -> WorkerSpec:
        needs_sources = self.focus.needs_sources
        return WorkerSpec(backend, self.suites, seed=self.seed, timeout=self.timeout, finds_sources=needs_sources)

    def selection(self) -> Selection:
        return replace(
            self.origin,
            suites=[suite.path or suite.name for suite in self.suites],
            suite_names=[suite.name for suite in self.suites],
            parts=self.parts,
            backends=[backend.spec.name for backend in self.backends],
            compiling=[backend.spec.name for backend in self.backends if backend.kind_info.compiles],
            query=self.query.text,
            depth=self.depth,
            timeout=self.timeout,
            root=str(project_root()),
        )


def project_root() -> Path:
    return git.repository_root() or Path.cwd().resolve()


def local_path(path: str, run: Run) -> str:
    """Translates a path that a run stored to this checkout. A built-in suite's name stays as it is."""
    root = run.selection.root
    if root and Path(path).is_relative_to(root):
        here = project_root() / Path(path).relative_to(root)
        # In the same project, a deleted file must not be taken from another checkout.
        if here.exists() or (run.commit and git.commit_of(run.commit)):
            return str(here)
    return path
