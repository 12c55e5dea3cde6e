"""What the coordinator and a worker's supervisor say to each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from . import Case, Depth, Group, Promise, Reason, Result, Status, Verdict, Worker
from .query import Query

#: In the message of a case that killed its process once, and finished when it was tried again.
SECOND_TRY = "this is its second try, alone"


@dataclass(frozen=True)
class BackendKind:
    """What is known about a kind of backend without importing torch."""

    #: `module:Class`, imported only by executors.
    implementation: str
    #: Whether executors may be forked from a process that has imported torch.
    forkable: bool
    #: Advice for a user whose host lacks it.
    how_to_get: str
    #: Whether a run that names no backend should try it: a cheap guess at whether this host has the device.
    likely_here: Callable[[], bool]
    #: The keys that its table in farm.toml must have. A kind that requires keys is not itself a backend.
    requires: tuple[str, ...] = ()
    #: Those of the keys `mode`, `options` and `batch` that it takes. An exporter also lists `device`, if it has one.
    takes: tuple[str, ...] = ()
    #: Whether it compiles each form of a call. That takes seconds, so only some forms are run.
    compiles: bool = False
    #: Whether it runs only forward calls on contiguous tensors. The other cases then cost it no compilation.
    infers_only: bool = False
    #: The name under which a host offers the device that it runs on.
    hardware: str = "cpu"
    #: Whether the key `device` names a torch device, which then decides the hardware.
    takes_torch_device: bool = False
    #: If it compiles: how many forms a graph holds. A larger one saves little, and is likelier not to build.
    batch: int = 24
    #: An option whose value may be a user's `FILE.py:NAME`. That is then the backend's hook.
    hook_option: str = ""


@dataclass(frozen=True)
class BackendSpec:
    """A backend with the user's settings applied. Paths are absolute."""

    name: str
    implementation: str
    forkable: bool
    context: str | None = None
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None
    imports: tuple[str, ...] = ()
    promise: Promise = field(default_factory=Promise)
    #: The folder of farm.toml, where `imports` are also looked for.
    folder: str | None = None
    #: Bytes by which an executor may grow. None leaves it to the worker.
    memory: int | None = None
    #: Whether OpenCL kernels also run on Oclgrind, where it is installed.
    oclgrind: bool = True
    #: A shell command that builds it in `folder`.
    setup: str | None = None
    #: Wheels for its executors: the patterns in farm.toml, and the files that match before any setup has run.
    wheel_patterns: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    #: Identifies the contents of `folder`, if that is a copy on a cluster host.
    revision: str | None = None
    #: A folder that the code under test must not come from: the checkout of a change, while its base is run.
    forbidden_folder: str | None = None
    #: Whether `implementation` is a user's class, which may be `FILE.py:Class`.
    custom: bool = False
    #: The 64-bit dtypes that its device holds in half the width.
    narrows: tuple[str, ...] = ()
    #: How many executors may use one device at once. None leaves it to the worker.
    executors: int | None = None
    #: For a compiler or an exporter: its `compiler` or `lower`, and its settings.
    hook: str | None = None
    mode: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    #: How many forms it may compile as one graph.
    batch: int = 1

    @property
    def user_code(self) -> list[str]:
        """The files and modules that hold the user's context, hook and backend class."""
        targets = (self.context, self.hook, self.implementation if self.custom else None)
        return [target.rpartition(":")[0] for target in targets if target and ":" in target]

    @property
    def is_built_in(self) -> bool:
        """Whether its executors load no code of the user's, or of another package."""
        brought = (self.custom, self.context, self.imports, self.hook, self.setup, self.wheels)
        return self.implementation.startswith("farm.") and not any(brought)


@dataclass(frozen=True)
class SuiteSpec:
    """How an executor constructs a suite: `implementation()`, or `implementation(name, path)`."""

    name: str
    implementation: str
    path: str | None = None


@dataclass(frozen=True)
class WorkerSpec:
    """All that a worker needs to know about a run."""

    backend: BackendSpec
    suites: tuple[SuiteSpec, ...]
    device_index: int = 0
    seed: int = 0
    timeout: float = 60.0
    #: In a copy of the user's files: the folder that stands for the one where the run was started.
    workdir: str | None = None
    #: The socket of a fork server that was started for this worker before Ray was.
    fork_server_socket: str | None = None
    #: Whether to fill in `SuiteIndex.sources`, for which all of the user's code must be parsed.
    finds_sources: bool = True


@dataclass(frozen=True)
class SuiteIndex:
    """The groups of one suite, as one build of torch sees them."""

    suite: str
    torch: str
    fingerprint: str | None
    groups: tuple[Group, ...] = field(compare=False)
    #: For each operator whose sources are known: the full paths of the user's files that it is made from.
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    #: Identifies its pytest tests, if it has any. They keep their order, because neighbours share fixtures.
    collected: str = ""
    #: How the user's operators are judged: a text for each promise, reference and set of traits, by its title.
    criteria: Mapping[str, str] = field(default_factory=dict, compare=False)
    #: For a suite that can draw new programs: how often to draw one for each group.
    weights: Mapping[Group, float] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ListingOptions:
    """Which of a group's cases to list."""

    depth: Depth
    #: Terms about the variant. Cases that fail them may be left out.
    variants: Query = field(default_factory=Query)
    #: Whether the cases come with the ATen ops that they dispatch.
    trace: bool = False
    #: If there are any, the programs with these groups and keys are listed, and not the usual cases.
    explored: tuple[tuple[Group, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class WorkerInfo:
    """Describes a worker, its device and its suites."""

    worker: Worker
    #: How many devices its host has for this backend. 0 means that the backend is absent.
    devices: int = 0
    #: A short name for its device, such as `pocl` or `h100`, in case it needs a column of its own.
    label: str = ""
    #: How many cores its host has, and how many shards its device can run at once.
    cores: int = 1
    slots: int = 1
    suite_indexes: tuple[SuiteIndex, ...] = ()
    #: A mistake in the user's suite or backend files, with its place.
    bad_input: str = ""
    #: Whether its driver came with the farm, and what the user should know about its host's drivers.
    bundled: bool = False
    notes: tuple[str, ...] = ()
    #: The free bytes of a device that is not the host's CPU, or 0 if they are unknown.
    device_memory: int = 0
    #: Whether the device works only inside the backend's context.
    needs_context: bool = False

    @property
    def is_usable(self) -> bool:
        return not (self.bad_input or self.worker.problem)

    def with_problem(self, problem: str) -> WorkerInfo:
        return replace(self, worker=replace(self.worker, problem=problem))


@dataclass(frozen=True)
class WorkerFailed:
    """Ends a stream of results early: every call kills this worker's executors, or its device has broken."""

    why: str


@dataclass(frozen=True)
class Repro:
    """The result of trying to reproduce a case."""

    #: The verdict on the smallest call that still failed, or on the case itself if it now passes.
    verdict: Verdict
    #: None unless a script was run and showed the failure.
    script: str | None = None
    #: What the script printed, or why there is none.
    output: str = ""
    steps: int = 0


class WorkerLost(Exception):
    """A worker can no longer be reached. That says nothing about its cases."""


class Supervisor(Protocol):
    """Runs a worker's cases in disposable processes. Several threads may call it at once."""

    def describe(self) -> WorkerInfo:
        """Describes the worker, and runs the self-test."""

    def list_cases(self, groups: Sequence[Group], scope: ListingOptions) -> list[list[Case]]:
        """The cases of each group."""

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        """A result for each case, in order, in batches as they finish."""

    def run_alone(self, case: Case, after: Sequence[Case] = ()) -> Result:
        """Runs a case in a fresh process, which first runs only the cases in `after`."""

    def prerequisites(self, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        """For a case that failed in `run`: the earlier cases that must run first to make it fail in this way.

        Empty if no replay makes it fail.
        """

    def reproduce(self, case: Case, budget: float) -> Repro:
        """Shrinks a failing case for up to `budget` seconds, and writes it as a script."""

    def close(self) -> None:
        """Ends every process. A `run` in progress yields what it has and stops."""


class BackendFixture(Protocol):
    """A backend, as a pytest test sees it."""

    @property
    def name(self) -> str: ...

    def device(self) -> str:
        """Raises Unsupported if the backend has no torch device."""

    def seed(self, test: str) -> None: ...

    def around(self) -> AbstractContextManager[None]: ...

    def check_health(self) -> None: ...
