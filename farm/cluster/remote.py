"""A supervisor on another host, behind the same interface as one in this process."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from farm.model import FAILURES, Case, Group, Reason, Result, Status
from farm.model.protocol import ListingOptions, Repro, WorkerFailed, WorkerInfo, WorkerLost, WorkerSpec

from . import access, bundle, node
from .run_actor import Agent

T = TypeVar("T")

# Ray starts a thread for each call that an agent may serve at once, which takes 0.2 s for a thousand. A host has at
# most a job on each core, and each of its workers may also be starting or closing.
_CALLS_BESIDE_JOBS, _CORES_IF_UNKNOWN = 128, 1024
_POLL_SECONDS = 0.5
_SECONDS_TO_CLOSE = 20
_PIECE_BYTES = 4 << 20


class AgentConnection:
    """Calls a run's agent on one node. Once the connection is lost, every call raises WorkerLost."""

    def __init__(self, to: Any, packer: bundle.Packer | None, *arguments: object) -> None:
        import ray

        self._ray: Any = ray
        self._packer = packer
        self._address = to.node_manager_address
        self._sending = threading.Lock()
        #: Why the connection was lost, if it was.
        self.lost = ""
        self._actor: Future[Any] = Future()
        # Ray waits for ever for a head that has died, so nothing may wait for this thread.
        threading.Thread(target=self._start_agent, args=(to, arguments), daemon=True).start()

    def _start_agent(self, to: Any, arguments: Sequence[object]) -> None:
        try:
            calls = (node.cores_of(to) or _CORES_IF_UNKNOWN) + _CALLS_BESIDE_JOBS
            remote = node.pinned_to(to, Agent, max_concurrency=calls)
            self._actor.set_result(remote.remote(to.session_dir, *arguments))
        except Exception as error:  # noqa: BLE001  (each call reports it)
            self.lost = f"its agent did not start ({error!r})"

    def _send(self, method: Callable[..., object], args: Sequence[Any]) -> Any:
        while not self.lost:
            with contextlib.suppress(TimeoutError):
                return getattr(self._actor.result(timeout=_POLL_SECONDS), method.__name__).remote(*args)
        raise WorkerLost(self.lost)

    def call(self, method: Callable[..., T], *args: Any, timeout: float = float("inf")) -> T:
        """Calls a method of `Agent` on the host."""
        reference = self._send(method, args)
        with self._translate_errors():
            self._wait(reference, timeout)
            return cast(T, self._ray.get(reference))

    def stream(self, method: Callable[..., Iterator[T]], *args: Any) -> Iterator[T]:
        references = self._send(method, args)
        with self._translate_errors():
            while self._wait(references) and (reference := next(references, None)):
                self._wait(reference)
                yield self._ray.get(reference)

    def _wait(self, awaited: Any, timeout: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout
        while not self._ray.wait([awaited], timeout=_POLL_SECONDS)[0]:
            if self.lost or time.monotonic() > deadline:
                raise WorkerLost(self.lost or "it did not answer")
        return True

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        if self.lost:
            raise WorkerLost(self.lost)
        try:
            yield
        except self._ray.exceptions.RayTaskError as error:
            raise WorkerLost(repr(error.cause)) from error
        except self._ray.exceptions.RayError as error:
            self.lost = f"its agent or its host went away ({type(error).__name__})"
            raise WorkerLost(self.lost) from error

    def send_files(self, spec: WorkerSpec) -> tuple[WorkerSpec, dict[str, str]]:
        """Sends the user's files. Returns the spec with the host's paths, and each folder's path on the host."""
        if self._packer is None:
            return spec, {}
        if wrong := access.version_mismatch(self.call(Agent.labels), f"the host {self._address}"):
            raise WorkerLost(wrong)
        needed = self._packer.needed_by(spec)
        places = {str(each.origin): f"{self._send_bundle(each)}/{each.origin.name}" for each in needed}
        return bundle.relocate(spec, places, " ".join(each.digest for each in needed)), places

    def _send_bundle(self, packed: bundle.SourceBundle) -> str:
        with self._sending:
            if place := self.call(Agent.place_of, packed.digest):
                return place
            with packed.archive.open("rb") as archive:
                for piece in iter(partial(archive.read, _PIECE_BYTES), b""):
                    self.call(Agent.receive, packed.digest, piece)
            return self.call(Agent.unpack, packed.digest)


class RemoteSupervisor:
    def __init__(self, connection: AgentConnection, hardware: str, spec: WorkerSpec) -> None:
        self._connection = connection
        self._hardware = hardware
        self._spec = spec
        self._number: int | None = None
        self._local_paths: dict[str, str] = {}

    def describe(self) -> WorkerInfo:
        spec, places = self._connection.send_files(self._spec)
        self._local_paths = {there: here for here, there in places.items()}
        self._number = self._connection.call(Agent.start, spec)
        info = self._connection.call(Agent.describe, self._number, self._hardware)
        indexes = (
            replace(each, sources={op: tuple(map(self._localize, files)) for op, files in each.sources.items()})
            for each in info.suite_indexes
        )
        return replace(info, suite_indexes=tuple(indexes), bad_input=self._localize(info.bad_input))

    def _localize(self, text: str) -> str:
        """Replaces the host's paths in a text with the user's own."""
        for there, here in self._local_paths.items():
            text = text.replace(there, here)
        return text

    def _localize_result(self, result: Result) -> Result:
        if not (self._local_paths and (result.log or result.verdict.status in FAILURES)):
            return result
        verdict = replace(result.verdict, message=self._localize(result.verdict.message))
        return replace(result, verdict=verdict, log=self._localize(result.log))

    def list_cases(self, groups: Sequence[Group], scope: ListingOptions) -> list[list[Case]]:
        return self._connection.call(Agent.list_cases, self._number, groups, scope)

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        for batch in self._connection.stream(Agent.run, self._number, cases):
            yield batch if isinstance(batch, WorkerFailed) else list(map(self._localize_result, batch))

    def run_alone(self, case: Case, after: Sequence[Case] = ()) -> Result:
        return self._localize_result(self._connection.call(Agent.run_alone, self._number, case, after))

    def prerequisites(self, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        return self._connection.call(Agent.prerequisites, self._number, case, status, reason)

    def reproduce(self, case: Case, budget: float) -> Repro:
        repro = self._connection.call(Agent.reproduce, self._number, case, budget)
        return replace(repro, script=repro.script and self._localize(repro.script), output=self._localize(repro.output))

    def close(self) -> None:
        # If the agent has gone, each fork server has seen that and has ended its executors.
        if self._number is not None:
            with contextlib.suppress(WorkerLost):
                self._connection.call(Agent.close, self._number, timeout=_SECONDS_TO_CLOSE)
