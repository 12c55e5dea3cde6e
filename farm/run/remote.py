"""A supervisor inside a Ray actor, behind the same interface as one in this process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from farm import plugins
from farm.protocol import Assignment, GaveUp, Repro, Scope, Survey, WorkerLost
from farm.words import Case, Group, Result

# An upper bound on the shards that one worker runs at once. Ray makes its threads only as needed.
_MOST_CALLS = 1024
_SECONDS_TO_CLOSE = 20


class _Actor:
    def __init__(self, assignment: Assignment) -> None:
        self._supervisor = plugins.start_supervisor(assignment)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._supervisor, method)(*args)

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | GaveUp]:
        yield from self._supervisor.run(cases)


class RemoteSupervisor:
    """Ray must have been started. It is imported late, because its settings are read on import."""

    def __init__(self, assignment: Assignment) -> None:
        import ray

        self._ray: Any = ray
        self._actor = self._ray.remote(num_cpus=0, max_concurrency=_MOST_CALLS)(_Actor).remote(assignment)

    def _get(self, reference: Any, timeout: float | None = None) -> Any:
        try:
            return self._ray.get(reference, timeout=timeout)
        except self._ray.exceptions.RayError as error:
            lines = str(getattr(error, "cause", None) or error).strip().splitlines()
            raise WorkerLost(f"{type(error).__name__}: {lines[0] if lines else ''}") from error

    def survey(self) -> Survey:
        survey: Survey = self._get(self._actor.call.remote("survey"))
        return survey

    def list_cases(self, groups: Sequence[Group], scope: Scope) -> list[list[Case]]:
        listed: list[list[Case]] = self._get(self._actor.call.remote("list_cases", groups, scope))
        return listed

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | GaveUp]:
        return map(self._get, self._actor.run.remote(cases))

    def reproduce(self, case: Case, budget: float) -> Repro:
        repro: Repro = self._get(self._actor.call.remote("reproduce", case, budget))
        return repro

    def close(self) -> None:
        # If the actor has gone, its launcher has seen that and has ended the executors.
        with contextlib.suppress(WorkerLost):
            self._get(self._actor.call.remote("close"), _SECONDS_TO_CLOSE)
