"""Where a session's requests are handled: in the caller's process, or in an executor that may die."""

import os
import sys
import warnings
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from farm.authoring import describe_error
from farm.model.errors import UsageError
from farm.model.protocol import BackendSpec, WorkerSpec
from farm.system.user_modules import changed_at, user_modules

from ..backends import CPU, TORCH
from ..process.dispatcher import Dispatcher
from ..process.executor_handle import Died
from ..process.messages import Request
from ..process.pool import Pool
from ..process.wire import Reply
from .requests import SUITE, Pickled

T = TypeVar("T")


class Host(Protocol):
    def ask(self, request: Request[T], timeout: float) -> Reply[T] | Died: ...

    def portable(self, value: Any) -> Any:
        """The value, in a form that a request can carry."""

    def restart_if_stale(self) -> bool:
        """Ends a process that may hold an older version of the caller's modules. Returns whether it did."""

    def release(self) -> None:
        """Leaves the caller's modules as they were before the last candidate."""

    def close(self) -> None: ...


def worker_spec(device: str, seed: int) -> WorkerSpec:
    if device == "cpu":
        return WorkerSpec(BackendSpec("cpu", CPU.implementation, CPU.forkable), (), seed=seed)
    return WorkerSpec(BackendSpec(device, TORCH.implementation, TORCH.forkable, device=device), (), seed=seed)


class ThisProcess:
    def __init__(self, spec: WorkerSpec) -> None:
        from ..runner import Runner

        self._runner = Runner(spec)

    def ask(self, request: Request[T], timeout: float) -> Reply[T]:
        import torch

        from ..torch_internals import native_and_ieee
        from .assertion import cpu_by_default

        device = self._runner.spec.backend.device or "cpu"
        with (
            warnings.catch_warnings(),
            torch.random.fork_rng([device] if device.startswith("cuda") and torch.cuda.is_available() else []),
            torch.inference_mode(False),
            torch.enable_grad(),
            cpu_by_default(),
            native_and_ieee(),
        ):
            warnings.simplefilter("ignore")
            return Reply(request.handle(self._runner), may_be_corrupted=False)

    def portable(self, value: Any) -> Any:
        return value

    def restart_if_stale(self) -> bool:
        return False

    def release(self) -> None:
        suite: Any = self._runner.suites.get(SUITE)
        if suite:
            suite.borrowed.close()

    def close(self) -> None:
        self._runner.suites.clear()


class Executor:
    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        #: When each of the caller's modules had last changed, as of the last candidate.
        self._versions: dict[str, int] = {}
        self._start()

    def _start(self) -> None:
        spec = self._spec
        # A pickle names the caller's modules. On the CPU, Triton can only interpret.
        env = {"TRITON_INTERPRET": "1"} if spec.backend.device is None else {}
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        self._pool = Pool(replace(spec, backend=replace(spec.backend, env=env)), memory)
        self._dispatcher = Dispatcher(self._pool)

    def ask(self, request: Request[T], timeout: float) -> Reply[T] | Died:
        return self._dispatcher.ask(request, timeout)

    def portable(self, value: Any) -> Pickled:
        import cloudpickle

        try:
            return Pickled(cloudpickle.dumps(value))
        except Exception as error:
            advice = "Move it into a module that can be imported, or leave out isolate=True."
            raise UsageError(
                f"the code cannot be sent to another process: {describe_error(error)}. {advice}"
            ) from error

    def restart_if_stale(self) -> bool:
        before, self._versions = self._versions, self._versions | {x: changed_at(x) for x in user_modules().values()}
        if is_stale := any(self._versions[file] > changed for file, changed in before.items()):
            self._pool.close()
            self._start()
        return is_stale

    def release(self) -> None:
        """The executor has only copies of them."""

    def close(self) -> None:
        self._pool.close()
