"""A run as the user described it, and the way from there to a request and its workers."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from farm import expectations, plugins
from farm.config import Config
from farm.diff.criteria import settings_texts
from farm.errors import UsageError, choose
from farm.protocol import Assignment
from farm.query import Query, parse
from farm.selection import Part
from farm.words import DEPTHS

from .fleet import Fleet
from .request import Priority, RunRequest, moved_here

if TYPE_CHECKING:
    from farm.store.runs import Run

_LONGEST_NAME = 200
_SECONDS_FOR_A_WORKER = 120.0


@dataclass(frozen=True)
class Order:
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

    def like(self, run: Run) -> Order:
        """With the run's cases and seed wherever nothing else was said."""
        stored = run.selection
        suites = plugins.stored_suites(stored).items()
        return replace(
            self,
            suites=self.suites or [plugins.typed_suite(name, moved_here(path, run)) for name, path in suites],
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
            plugins.find_suites(list(self.suites)),
            tuple(settings.select(self.backends, offered)),
            case_query(self.query),
            choose("depth", self.depth or "standard", DEPTHS),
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
def head_starts(order: Order, settings: Config) -> Iterator[list[Assignment]]:
    """On this host alone, the slow imports can begin before Ray is there. Refuses a bad order first."""
    request, begun = order.request(settings), []
    specs = [backend.spec for backend in request.backends]
    # What a setup builds, any backend may import.
    may_begin = not (order.address or any(spec.setup for spec in specs))
    with contextlib.ExitStack() as stack:
        for spec in (spec for spec in specs if may_begin and spec.forkable and not spec.wheels):
            # Its supervisor meets a missing interpreter too, and reports it.
            with contextlib.suppress(OSError):
                begun.append(stack.enter_context(plugins.head_start(Assignment(spec, request.suites, ""))))
        yield begun


@contextlib.contextmanager
def staffed(
    order: Order, settings: Config, priority: Priority, stop: threading.Event, begun: Sequence[Assignment] = ()
) -> Iterator[tuple[RunRequest, Fleet]]:
    """On a cluster, the default backends are those that its hosts offer."""
    from farm.cluster.fleet import ray_fleet

    title = order.name or ("a check" if priority == Priority.CHECK else "a run")
    with ray_fleet(order.address, title, priority, stop, begun) as fleet:
        yield order.request(settings, fleet.offered()), fleet
