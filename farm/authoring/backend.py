"""`farm.Backend`: how to run cases on a device, a compiler or a library."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from farm.model import Case, Promise, Reason

from .suite import Call, Unsupported

if TYPE_CHECKING:
    from torch import Tensor

    from .kernel import Kernel

#: The `context` of farm.toml: a function that returns a context manager for the call under test.
Context = Callable[[], AbstractContextManager[Any]]

_MAX_ERROR_LENGTH = 400
_NO_PROMISE = Promise()


class Bypassed(Exception):
    """Raise this if the backend did not do the work: it folded the call away, or fell back to another path."""


class DeviceAbsent(Exception):
    """Raise this from a backend's constructor if this host has no device for it."""


class Fault(Exception):
    """Raise this to fail a case with a reason of your choice, such as `build`."""

    def __init__(self, reason: Reason, message: str, log: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.log = log


class Rejected(Exception):
    """`run_call` raises this when the function correctly refuses an invalid call. Its cause is the original error."""


@dataclass(frozen=True)
class BackendOptions:
    """The settings that a backend is constructed with."""

    #: The key `device` of farm.toml.
    device: str | None = None
    #: Which device to use, counting from 0, if `describe` reports several.
    device_index: int = 0
    _: KW_ONLY
    #: The key `oclgrind` of farm.toml.
    oclgrind: bool = True
    #: The key `context` of farm.toml, for a device that cannot even be reached outside it.
    context: Context | None = field(default=None, repr=False)
    #: The table `options` of farm.toml, and the key `mode`.
    options: Mapping[str, Any] = field(default_factory=dict)
    mode: str | None = None
    #: The key `compiler` or `lower` of farm.toml.
    hook: str | None = None


@dataclass(frozen=True)
class DeviceInfo:
    """What a backend reports about its device. The farm stores it with each run."""

    device: str
    driver: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    _: KW_ONLY
    #: How many devices this host has for the backend.
    devices: int = 1
    #: A short name. It is used when different devices need separate columns.
    label: str = ""
    #: Whether the device is the host's CPU. If so, the farm runs one shard on each core.
    on_processor: bool = False
    #: Whether the driver came with the farm. A broken bundled driver is skipped, because the user did not choose it.
    bundled: bool = False
    #: What the user should know about this host's drivers.
    notes: tuple[str, ...] = ()
    #: Its free bytes. The farm runs as many executors as fit in them, or one if they are not given.
    memory: int = 0
    #: Whether it works only inside the `context` of farm.toml.
    needs_context: bool = False


@dataclass(frozen=True)
class CallOutputs:
    """The outputs of a finished call, and its tensor arguments afterwards. All are on the CPU."""

    outputs: list[Tensor | None]
    inputs: list[Tensor]
    #: The place of each output in the returned value. Without paths, the outputs are compared in order.
    paths: tuple[str, ...] = ()
    _: KW_ONLY
    #: The positions of the tensor arguments that hold outputs, and so may have changed.
    reused: frozenset[int] = frozenset()
    #: The accuracy that the kernel promises.
    promise: Promise = _NO_PROMISE
    #: The language of the raw kernel that did the work, if there was one.
    language: str | None = None
    #: Repeats of the call that gave different outputs. Each must be right too.
    repeats: tuple[CallOutputs, ...] = ()
    #: How the call was run, if the backend has several ways.
    path: str = ""
    #: Why the backend did not do the work. The case is then `bypassed`, unless the backend made the answer wrong.
    bypassed: str = ""
    #: The ATen ops that the call dispatched, if they may differ from the CPU's.
    aten: tuple[str, ...] = ()
    #: Whether the outputs have only shapes and dtypes.
    inferred: bool = False
    #: The reason and the evidence to report if one of the repeats is wrong.
    suspicion: tuple[Reason, str] | None = None
    #: For a program: for each input and then each output, the position of the first that has the same storage.
    sharing: tuple[int, ...] = ()


@dataclass(frozen=True)
class ReproTemplate:
    """How a script from `farm repro` runs a call in the same way as the backend. Each line is Python."""

    device: str = "cpu"
    setup: tuple[str, ...] = ("torch.backends.mkldnn.enabled = False",)
    _: KW_ONLY
    #: More setup, for a backend that has a `context`.
    context_setup: tuple[str, ...] = ()
    #: Lines that replace the function `f` before it is called.
    wrapping: tuple[str, ...] = ()
    #: Lines that wait for the call to end.
    finishing: tuple[str, ...] = ()
    #: The positions of the tensors to pass as oneDNN tensors.
    converted: tuple[int, ...] = ()
    #: If raw kernels serve the call: the case's kernel if it has one, and the runtime of their language.
    kernel: Kernel | None = None
    runtime: Any = None
    #: Whether the whole script runs inside the backend's `context`, and not only the call.
    inside_context: bool = False


class Backend:
    """Runs cases on one device. Each executor process constructs its own.

    Most backends implement only `compute`, and declare what they lack in the attributes below.
    """

    #: The dtypes that it supports. None means all.
    dtypes: Collection[str] | None = None
    #: The input layouts that it supports, as `farm.layout_of` names them. None means all.
    layouts: Collection[str] | None = None
    #: Any of `int64`, `float64` and `complex128` that it holds in half the width. Its values are judged at that width.
    narrows: Collection[str] = ()
    #: Any of `gradient`, `out`, `inplace` and `error` (invalid calls, which must raise).
    unsupported_variants: Collection[str] = ()
    #: The exceptions that mean `unsupported`, besides `farm.Unsupported` and `NotImplementedError`.
    unsupported_errors: tuple[type[Exception], ...] = ()
    #: The value of the `device` fixture in pytest tests. With None, the tests that use it are skipped.
    torch_device: str | None = None
    #: For a backend that has `earlier_stages`, or is one: what it adds to the stage before, such as `AOTAutograd`.
    stage: str = ""
    #: Whether the outputs of a program share memory with each other and with its inputs just as in eager torch.
    keeps_views: bool = False
    #: Whether it implements `run_batch`.
    batches: bool = False

    def __init__(self, options: BackendOptions) -> None:
        self.options = options

    def compute(self, call: Call) -> Any:
        """Returns the backend's answer to `call.function(*call.args, **call.kwargs)`, as CPU tensors.

        `call.op` names the operator. The arguments are private copies, and `out` is among the keywords.
        """
        raise RuntimeError(f"{type(self).__name__} must implement compute() or run()")

    def run(self, call: Call, context: Context) -> CallOutputs:
        """Runs a whole case, with the call inside `context()`. It must not write to the call's tensors.

        Override this instead of `compute` to use a torch device, or to report more than the outputs.
        """
        if call.kernel is not None:
            raise Unsupported("this backend runs torch operators, and has no language for raw kernels")

        def function(*args: Any, **kwargs: Any) -> Any:
            return self.compute(replace(call, args=args, kwargs=kwargs, out=None))

        return run_call(replace(call, function=function), context, eager=False)

    def run_batch(self, calls: Sequence[Call], context: Context) -> Iterable[tuple[int, CallOutputs]]:
        """Runs any of the calls together, and gives their positions and outputs.

        The farm then gives `run` each call that was left out or is wrong.
        """
        return ()

    def earlier_stages(self) -> Sequence[Backend]:
        """Backends that stop earlier in this one's pipeline, in order. A failure names the first that has it too."""
        return ()

    def describe(self) -> DeviceInfo:
        """The device, driver and versions to store with a run."""
        return DeviceInfo(type(self).__name__, on_processor=True)

    def why_unsupported(self, case: Case) -> str | None:
        """Why it cannot run this case of torch's own operators, or None. This saves making the case's inputs."""
        return None

    def registered_ops(self) -> Iterable[str]:
        """The ATen ops for which it has its own kernels, for `farm coverage`."""
        return ()

    def control(self, call: Call) -> Backend | None:
        """A backend that takes the same steps without the code under test, such as the same decompositions on the CPU.

        A call that fails there too is `unjudged`.
        """
        return None

    def repro_template(self, call: Call, message: str) -> ReproTemplate:
        """How to write a script for a call that failed with this message."""
        return ReproTemplate()

    def around_test(self, context: Context) -> AbstractContextManager[Any]:
        """The context manager to enter around a pytest test."""
        return context()

    def seed(self, seed: int) -> None:
        """Seeds the device's random number generator, if it has one."""

    def check_health(self) -> None:
        """Raises if an error has made the device unusable in this process. The farm then starts another."""


def run_call(call: Call, context: Context, device: str | None = None, *, eager: bool = True) -> CallOutputs:
    """Makes the call on private copies of its inputs, on a torch device if one is given.

    It handles gradients, `out=` and in-place calls, and checks for stray writes. If the function is `eager`, which
    means that it dispatches its ops one by one, it is also run between guard bands and watched for CPU fallbacks.
    """
    return cast(CallOutputs, _run_call()(call, context, device, eager))


@functools.cache
def _run_call() -> Any:
    """It is imported late, because `import farm` must not import torch."""
    return pkgutil.resolve_name("farm.workers.torch_calls:run_call")


def describe_error(error: BaseException) -> str:
    """An exception's type and the first line of its text."""
    first_line = str(error).strip().partition("\n")[0][:_MAX_ERROR_LENGTH]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
