"""The options of a run as the user gave them, and how they become a request and a fleet of workers."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.analysis import expectations
from farm.analysis.diff.expectation_changes import settings_texts
from farm.cluster.fleet import Fleet
from farm.model import DEPTHS, registry
from farm.model.config import Config
from farm.model.errors import UsageError, match_name
from farm.model.protocol import WorkerSpec
from farm.model.query import parse_case_query
from farm.model.run import Priority, Run
from farm.model.selection import DEFAULT_TIMEOUT, Part, Selection

from .exploration import Exploration
from .request import RunRequest, local_path

_LONGEST_NAME = 200
_SECONDS_FOR_A_WORKER = 120.0


@dataclass(frozen=True)
class RunOptions:
    """An empty or None field was not given. It is then taken from another run, or has a default."""

    suites: Sequence[str] = ()
    backends: Sequence[str] = ()
    query: Sequence[str] = ()
    depth: str | None = None
    seed: int | None = None
    name: str | None = None
    timeout: float | None = None
    expectations: Sequence[Path] = ()
    address: str | None = None
    wait: float | None = None
    parts: tuple[Part, ...] = ()
    exploration: Exploration | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise UsageError(f"--timeout takes a positive number of seconds, not {self.timeout:g}.")
        if self.wait is not None and not 0 <= self.wait < math.inf:
            raise UsageError(f"--wait takes a number of seconds, not {self.wait:g}.")
        require_name(self.name)

    def like(self, run: Run) -> RunOptions:
        """These options, with the suites, query, depth, seed and timeout of `run` wherever none was given."""
        stored = run.selection
        suites = stored.suite_paths.items()
        return replace(
            self,
            suites=self.suites or [registry.typed_suite(name, local_path(path, run)) for name, path in suites],
            query=self.query or [stored.query],
            depth=self.depth or stored.depth,
            seed=run.seed if self.seed is None else self.seed,
            timeout=self.timeout or stored.timeout,
        )

    def request(self, settings: Config, offered: Collection[str] | None = None) -> RunRequest:
        config_file = str(settings.path) if settings.path else None
        expectation_files = [str(path.resolve()) for path in self.expectations]
        return RunRequest(
            registry.find_suites(list(self.suites)),
            tuple(settings.select(self.backends, offered)),
            parse_case_query(" ".join(self.query)),
            match_name("depth", self.depth or "standard", DEPTHS),
            self.seed or 0,
            self.name,
            self.timeout or DEFAULT_TIMEOUT,
            tuple(expectations.load(settings, self.expectations)),
            (_SECONDS_FOR_A_WORKER if self.address else 0.0) if self.wait is None else self.wait,
            origin=Selection(address=self.address, config=config_file, expectations=expectation_files),
            parts=self.parts,
            settings=settings_texts(settings),
            exploration=self.exploration,
        )


def require_name(name: str | None) -> None:
    if name is not None and (name.lower() == "latest" or not 0 < len(name) <= _LONGEST_NAME):
        raise UsageError(f"--name takes 1 to {_LONGEST_NAME} characters, and not `latest`, which means the newest run.")


def _early_workers(options: RunOptions, settings: Config) -> list[WorkerSpec]:
    """The workers whose imports can start before Ray is up. Bad options raise."""
    request = options.request(settings)
    specs = [backend.spec for backend in request.backends]
    # Any backend may import what a `setup` command builds, so none may start before that has run.
    if options.address or any(spec.setup for spec in specs):
        return []
    return [WorkerSpec(spec, request.suites) for spec in specs if spec.forkable and not spec.wheels]


def _has_usual_process(worker: WorkerSpec) -> bool:
    return not (worker.backend.python or worker.backend.env)


@contextlib.contextmanager
def prestart_torch(options: RunOptions, settings: Config) -> Iterator[str | None]:
    """Starts to import torch while the run's backends and suites may still change. Yields the fork server's socket."""
    with contextlib.ExitStack() as stack:
        socket = None
        if any(map(_has_usual_process, _early_workers(options, settings))):
            plain = WorkerSpec(Config().select(["cpu"])[0].spec, suites=())
            with contextlib.suppress(OSError):
                socket = stack.enter_context(registry.prestart(plain)).fork_server_socket
        yield socket


@contextlib.contextmanager
def prestart_workers(options: RunOptions, settings: Config, begun: str | None = None) -> Iterator[list[WorkerSpec]]:
    """For a local run, starts the workers' slow imports before Ray is up. `begun` is from `prestart_torch`."""
    prestarted = []
    with contextlib.ExitStack() as stack:
        for worker in _early_workers(options, settings):
            if begun and _has_usual_process(worker):
                prestarted.append(replace(worker, fork_server_socket=begun))
                begun = None
                continue
            # If the interpreter is missing, the supervisor reports that later.
            with contextlib.suppress(OSError):
                prestarted.append(stack.enter_context(registry.prestart(worker)))
        yield prestarted


@contextlib.contextmanager
def start_workers(
    options: RunOptions,
    settings: Config,
    priority: Priority,
    stop: threading.Event,
    prestarted: Sequence[WorkerSpec] = (),
) -> Iterator[tuple[RunRequest, Fleet]]:
    """Yields the request and its fleet. On a cluster, the default backends are those that its hosts offer."""
    from farm.cluster.ray_fleet import ray_fleet

    title = options.name or ("a check" if priority == Priority.CHECK else "a run")
    with ray_fleet(options.address, title, priority, stop, prestarted) as fleet:
        yield options.request(settings, fleet.offered()), fleet
