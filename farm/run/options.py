"""A run as the user described it, and the way from there to a request and its workers."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from farm.analysis import expectations
from farm.analysis.diff.criteria import settings_texts
from farm.model import DEPTHS, registry
from farm.model.config import Config
from farm.model.errors import UsageError, match_name
from farm.model.protocol import WorkerSpec
from farm.model.query import Query, parse
from farm.model.selection import Part

from .fleet import Fleet
from .request import Priority, RunRequest, local_path

if TYPE_CHECKING:
    from farm.store.runs import Run

_LONGEST_NAME = 200
_SECONDS_FOR_A_WORKER = 120.0


@dataclass(frozen=True)
class RunOptions:
    """What is empty or None was not said. It comes from another run, or else has a default."""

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

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise UsageError(f"--timeout takes a positive number of seconds, not {self.timeout:g}.")
        if self.wait is not None and not 0 <= self.wait < math.inf:
            raise UsageError(f"--wait takes a number of seconds, not {self.wait:g}.")
        require_name(self.name)

    def like(self, run: Run) -> RunOptions:
        """With the run's cases and seed wherever nothing else was said."""
        stored = run.selection
        suites = registry.stored_suites(stored).items()
        return replace(
            self,
            suites=self.suites or [registry.typed_suite(name, local_path(path, run)) for name, path in suites],
            query=self.query or [stored["query"]],
            depth=self.depth or stored["depth"],
            seed=run.seed if self.seed is None else self.seed,
            timeout=self.timeout or stored["timeout"],
        )

    def request(self, settings: Config, offered: Collection[str] | None = None) -> RunRequest:
        origin = {
            "address": self.address,
            "config": settings.path and str(settings.path),
            "expectations": [str(path.resolve()) for path in self.expectations],
        }
        return RunRequest(
            registry.find_suites(list(self.suites)),
            tuple(settings.select(self.backends, offered)),
            case_query(self.query),
            match_name("depth", self.depth or "standard", DEPTHS),
            self.seed or 0,
            self.name,
            self.timeout or 60.0,
            tuple(expectations.load(settings, self.expectations)),
            _SECONDS_FOR_A_WORKER * bool(self.address) if self.wait is None else self.wait,
            origin={key: value for key, value in origin.items() if value},
            parts=self.parts,
            settings=settings_texts(settings),
        )


def require_name(name: str | None) -> None:
    if name is not None and (name.lower() == "latest" or not 0 < len(name) <= _LONGEST_NAME):
        raise UsageError(f"--name takes 1 to {_LONGEST_NAME} characters, and not `latest`, which means the newest run.")


def case_query(parts: Sequence[str] | None) -> Query:
    parsed = parse(" ".join(parts or ()))
    parsed.require_cases_only()
    return parsed


@contextlib.contextmanager
def prestart_workers(order: RunOptions, settings: Config) -> Iterator[list[WorkerSpec]]:
    """On this host alone, the slow imports can begin before Ray is there. Refuses a bad order first."""
    request, begun = order.request(settings), []
    specs = [backend.spec for backend in request.backends]
    # What a setup builds, any backend may import.
    may_begin = not (order.address or any(spec.setup for spec in specs))
    with contextlib.ExitStack() as stack:
        for spec in (spec for spec in specs if may_begin and spec.forkable and not spec.wheels):
            # Its supervisor meets a missing interpreter too, and reports it.
            with contextlib.suppress(OSError):
                begun.append(stack.enter_context(registry.prestart(WorkerSpec(spec, request.suites))))
        yield begun


@contextlib.contextmanager
def start_workers(
    order: RunOptions, settings: Config, priority: Priority, stop: threading.Event, begun: Sequence[WorkerSpec] = ()
) -> Iterator[tuple[RunRequest, Fleet]]:
    """On a cluster, the default backends are those that its hosts offer."""
    from farm.cluster.fleet import ray_fleet

    title = order.name or ("a check" if priority == Priority.CHECK else "a run")
    with ray_fleet(order.address, title, priority, stop, begun) as fleet:
        yield order.request(settings, fleet.offered()), fleet
