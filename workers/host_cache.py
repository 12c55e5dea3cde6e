"""What the executors of a host keep for each other, and for later runs."""

import hashlib
import os
from collections.abc import Callable

from farm.model.protocol import SuiteSpec, WorkerSpec
from farm.system.record_cache import RecordCache

from .reference_build import SETTINGS, reference_build

# The most that each cache takes on the disk.
_BYTES = 512 << 20
#: Set this variable to 0 to make every sample and judge every answer.
SWITCH = "FARM_VERDICT_CACHE"
_PRELOADS = ("LD_PRELOAD", "DYLD_INSERT_LIBRARIES")


def is_built_in(suite: SuiteSpec) -> bool:
    return suite.path is None and suite.implementation.startswith("farm.")


class HostCache:
    """Lines of text that torch and the farm's own code have computed. Only the same build of both sees them."""

    def __init__(self, spec: WorkerSpec, name: str, files: int) -> None:
        self._records = RecordCache(name, files, _BYTES // files)
        # A user's code may have changed torch itself, and the references with it. They could then pass a wrong answer.
        # So may a variable that is no part of the build's digest.
        has_known_env = all(name.startswith(SETTINGS) for name in spec.backend.env)
        is_stock = spec.backend.is_built_in and has_known_env and not any(map(os.environ.get, _PRELOADS))
        self._is_on = os.environ.get(SWITCH) != "0"
        self._is_writable = self._is_on and is_stock and all(map(is_built_in, spec.suites))

    def get(self, topic: str, key: str) -> bytes | None:
        """Keys that are used one after another should have the same topic."""
        build = self._is_on and reference_build()
        return self._records.get(topic, _digest(build, key)) if build else None

    def put(self, topic: str, key: str, line: Callable[[], bytes | None]) -> None:
        """`line` is called only if this executor may write. It may return None to keep nothing."""
        if self._is_writable and (build := reference_build()) and (value := line()):
            self._records.put(topic, _digest(build, key), value)


def _digest(build: str, key: str) -> bytes:
    return hashlib.sha256(f"{build} {key}".encode()).hexdigest()[:32].encode()
