"""What a suite may offer besides `farm.Suite`. A suite opts in by having the members of a protocol."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from farm import Case, Group, Kernel
from farm.authoring import Submodule
from farm.model import Result, Verdict
from farm.model.protocol import BackendFixture, WorkerSpec

from .host_cache import HostCache


@runtime_checkable
class TorchSuite(Protocol):
    """Its cases call torch's own operators, so `Backend.why_unsupported` can refuse one by its name."""

    calls_torch: bool


@runtime_checkable
class Preloading(Protocol):
    """Its class can do slow imports before executors are forked. Otherwise each of them would."""

    @staticmethod
    def preload(path: Path | None) -> None:
        """It must not run the user's files at `path`."""


@runtime_checkable
class KeepsInputs(Protocol):
    """Its inputs are costly to make, and it can share them with the host's other executors."""

    def keep_inputs_in(self, cache: HostCache) -> None: ...


@runtime_checkable
class UserSuite(Protocol):
    """It is made from a user's files, which a change can edit."""

    raw_kernels: Mapping[str, Kernel]

    def sources(self, backend_code: Sequence[str], all_kernels: Collection[Kernel]) -> dict[str, tuple[str, ...]]:
        """The files that each operator depends on, given the backend's files and modules, and the run's kernels."""

    def criteria(self) -> dict[str, str]:
        """A description of each promise, reference and set of traits, by its title."""


@runtime_checkable
class ModelSource(Protocol):
    """It has whole models, whose submodules can run alone."""

    def submodules(self, case: Case, seed: int) -> Sequence[Submodule]:
        """The calls to check for a model's case, in order. The last is the case's own."""


@runtime_checkable
class ProgramGenerator(Protocol):
    """It can draw any number of programs, each from a key."""

    def weights(self) -> Mapping[Group, float]: ...

    def generated(self, group: Group, key: str) -> Case | None: ...


@runtime_checkable
class PytestRunner(Protocol):
    """It has pytest tests, which it runs and judges by itself."""

    #: A digest of the ids of its tests.
    collected: str

    def run_test(self, case: Case, backend: BackendFixture, alone: bool) -> Result: ...

    def rerun_script(self, case: Case, verdict: Verdict, timeout: float, spec: WorkerSpec) -> str: ...

    def close(self) -> None:
        """Tears down the fixtures that are left."""
