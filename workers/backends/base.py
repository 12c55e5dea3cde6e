"""What every backend provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

from farm import Call, Case, Kernel, Unsupported
from farm.model import Verdict
from farm.model.protocol import WorkerSpec

from ..languages.runtime import Runtime
from ..outcome import CallOutputs, Context


class DeviceAbsent(Exception):
    """This host has no device for the backend."""


@dataclass(frozen=True)
class DeviceInfo:
    device: str
    driver: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    #: How many devices this host has for the backend.
    devices: int = 1
    #: A short name, for when unlike devices need a column each.
    label: str = ""
    #: Whether the device is the host's own processor, which runs a shard on each core.
    on_processor: bool = False
    #: Whether its driver came with the farm. If such a one is broken, it is left out, since the user never chose it.
    bundled: bool = False
    #: What the user should know about this host's drivers.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReproTemplate:
    """How a script runs a call as the backend does. Lines are Python."""

    device: str = "cpu"
    setup: tuple[str, ...] = ("torch.backends.mkldnn.enabled = False",)
    #: What to do to the function `f` before calling it, and how to wait for the call to end.
    wrapping: tuple[str, ...] = ()
    finishing: tuple[str, ...] = ()
    #: The tensors to pass as oneDNN ones.
    converted: tuple[int, ...] = ()
    #: For a call that a raw kernel serves.
    kernel: Kernel | None = None
    runtime: Runtime | None = None


def require_device(call: Call, device_type: str) -> None:
    if call.devices is not None and device_type not in call.devices:
        raise Unsupported(f"{call.op} is declared for {', '.join(call.devices)}, not {device_type}")


class Backend(ABC):
    """One device. Constructing it may touch the driver, and raises Absent if there is none."""

    def __init__(self, assignment: WorkerSpec) -> None:
        self.assignment = assignment

    @abstractmethod
    def describe(self) -> DeviceInfo: ...

    @abstractmethod
    def run(self, call: Call, context: Context) -> CallOutputs:
        """Makes the call on private copies of its inputs, with only the call itself inside `context()`.

        Raises Unsupported, Bypassed or Fault, or whatever the call raised.
        """

    def lacks(self, case: Case) -> str | None:
        """Why the case is unsupported, where that is known without making its inputs."""
        return None

    def registered(self) -> Iterable[str]:
        """The ATen ops for which it has kernels of its own."""
        return ()

    def staging(self, call: Call, verdict: Verdict) -> ReproTemplate:
        return ReproTemplate()

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seeds the device's own random numbers, if it has any."""

    def check_health(self) -> None:  # noqa: B027
        """Raises if an error has left the device unusable for the rest of this process."""
