"""A supervisor on another host, behind the same interface as one in this process."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from farm.model import FAILURES, Case, Group, Reason, Result, Status
from farm.model.protocol import ListingOptions, Repro, WorkerFailed, WorkerInfo, WorkerLost, WorkerSpec

from . import access, agent, bundle, node

# An upper bound on the calls that one host attends to at once. Ray makes its threads only as needed.
_MOST_CALLS = 1024
_SECONDS_TO_CLOSE = 20
_PIECE_BYTES = 4 << 20


class AgentConnection:
    """The way to a run's agent on one node. Once the link is cut, no call waits any longer."""

    def __init__(self, to: Any, packer: bundle.Packer | None, *arguments: object) -> None:
        import ray

        self._ray: Any = ray
        self._packer = packer
        self._address = to.node_manager_address
        self._sending = threading.Lock()
        #: Why it was cut.
        self.lost = ""
        self._actor: Future[Any] = Future()
        # Ray waits without end for a head that has died, so nothing may wait for this thread.
        threading.Thread(target=self._start_agent, args=(to, arguments), daemon=True).start()

    def _start_agent(self, to: Any, arguments: Sequence[object]) -> None:
        try:
            remote = node.pinned_to(to, agent.Agent, max_concurrency=_MOST_CALLS)
            self._actor.set_result(remote.remote(agent.folder_of(to), *arguments))
        except Exception as error:  # noqa: BLE001  (each call reports it)
            self.lost = f"its agent did not start ({error!r})"

    def _send(self, method: str, args: Sequence[Any]) -> Any:
        while not self.lost:
            with contextlib.suppress(TimeoutError):
                return getattr(self._actor.result(timeout=0.5), method).remote(*args)
        raise WorkerLost(self.lost)

    def call(self, method: str, *args: Any, timeout: float = float("inf")) -> Any:
        reference = self._send(method, args)
        with self._translating():
            self._wait(reference, timeout)
            return self._ray.get(reference)

    def stream(self, method: str, *args: Any) -> Iterator[Any]:
        references = self._send(method, args)
        with self._translating():
            while self._wait(references) and (reference := next(references, None)):
                self._wait(reference)
                yield self._ray.get(reference)

    def _wait(self, awaited: Any, timeout: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout
        while not self._ray.wait([awaited], timeout=0.5)[0]:
            if self.lost or time.monotonic() > deadline:
                raise WorkerLost(self.lost or "it did not answer")
        return True

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        if self.lost:
            raise WorkerLost(self.lost)
        try:
            yield
        except self._ray.exceptions.RayTaskError as error:
            raise WorkerLost(repr(error.cause)) from error
        except self._ray.exceptions.RayError as error:
            self.lost = f"its agent or its host went away ({type(error).__name__})"
            raise WorkerLost(self.lost) from error

    def delivered(self, assignment: WorkerSpec) -> tuple[WorkerSpec, dict[str, str]]:
        """Sends the user's files. Gives the assignment as it reads there, and where each folder is there."""
        if self._packer is None:
            return assignment, {}
        if wrong := access.version_mismatch(self.call("labels"), f"the host {self._address}"):
            raise WorkerLost(wrong)
        needed = self._packer.needed_by(assignment)
        places = {str(each.origin): f"{self._sent(each)}/{each.origin.name}" for each in needed}
        return bundle.relocate(assignment, places, " ".join(each.digest for each in needed)), places

    def _sent(self, packed: bundle.SourceBundle) -> str:
        with self._sending:
            if place := self.call("place_of", packed.digest):
                return str(place)
            with packed.archive.open("rb") as archive:
                for piece in iter(partial(archive.read, _PIECE_BYTES), b""):
                    self.call("receive", packed.digest, piece)
            return str(self.call("unpack", packed.digest))


class RemoteSupervisor:
    def __init__(self, link: AgentConnection, hardware: str, assignment: WorkerSpec) -> None:
        self._link = link
        self._hardware = hardware
        self._assignment = assignment
        self._number: int | None = None
        self._homes: dict[str, str] = {}

    def survey(self) -> WorkerInfo:
        assignment, places = self._link.delivered(self._assignment)
        self._homes = {there: here for here, there in places.items()}
        self._number = self._link.call("start", assignment)
        survey: WorkerInfo = self._link.call("survey", self._number, self._hardware)
        catalogues = (
            replace(each, sources={op: tuple(map(self._at_home, files)) for op, files in each.sources.items()})
            for each in survey.catalogues
        )
        return replace(survey, catalogues=tuple(catalogues), bad_input=self._at_home(survey.bad_input))

    def _at_home(self, text: str) -> str:
        """With the user's own paths, which are the same whichever host it came from."""
        for there, here in self._homes.items():
            text = text.replace(there, here)
        return text

    def _brought_home(self, result: Result) -> Result:
        if not (self._homes and (result.log or result.verdict.status in FAILURES)):
            return result
        verdict = replace(result.verdict, message=self._at_home(result.verdict.message))
        return replace(result, verdict=verdict, log=self._at_home(result.log))

    def list_cases(self, groups: Sequence[Group], scope: ListingOptions) -> list[list[Case]]:
        listed: list[list[Case]] = self._link.call("call", self._number, "list_cases", groups, scope)
        return listed

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        for batch in self._link.stream("run", self._number, cases):
            yield batch if isinstance(batch, WorkerFailed) else list(map(self._brought_home, batch))

    def run_alone(self, case: Case, after: Sequence[Case] = ()) -> Result:
        return self._brought_home(self._link.call("call", self._number, "run_alone", case, after))

    def prerequisites(self, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        needed: list[Case] = self._link.call("call", self._number, "prerequisites", case, status, reason)
        return needed

    def reproduce(self, case: Case, budget: float) -> Repro:
        repro: Repro = self._link.call("call", self._number, "reproduce", case, budget)
        return replace(repro, script=repro.script and self._at_home(repro.script), output=self._at_home(repro.output))

    def close(self) -> None:
        # If the agent has gone, each launcher has seen that and has ended its executors.
        if self._number is not None:
            with contextlib.suppress(WorkerLost):
                self._link.call("close", self._number, timeout=_SECONDS_TO_CLOSE)
