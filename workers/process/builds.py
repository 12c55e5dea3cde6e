"""Brings a backend's own build up to date on this host, so that no case ever runs on a stale binary."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from farm.model import wheels
from farm.model.protocol import BackendSpec
from farm.system import cache, git

from .environment import executor_environment

_WHEEL_SETS_KEPT = 8
_LINES_SHOWN = 8
_LOG_TAIL_BYTES = 2000
_NOT_BUILD_PRODUCTS = frozenset(("__pycache__", ".farm"))
# Without git nothing tells sources from what was built, so the setup runs once in each run.
_THIS_RUN = uuid.uuid4().hex
_FIND_TORCH = """
import importlib.util, sys
sys.path = [folder for folder in sys.path if folder]
print(importlib.util.find_spec("torch").origin, end="")
"""


class BuildFailed(Exception):
    pass


class Builder:
    def __init__(self, spec: BackendSpec) -> None:
        self._spec = spec
        self._cache = cache.DiskCache(cache.folder("wheels"), _WHEEL_SETS_KEPT)
        self._process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if process := self._process:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        self._cache.close()

    def build(self) -> BackendSpec:
        """Runs the setup and installs the wheels. Returns the spec with the wheels on its executors' path."""
        spec = self._spec
        if spec.setup:
            self._set_up(spec.setup, Path(spec.folder or "."))
            spec = replace(spec, wheels=_wheels_after_setup(spec))
        if not spec.wheels:
            return spec
        python = spec.python or sys.executable
        digests = []
        for wheel in spec.wheels:
            with Path(wheel).open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps", "--no-index"]
        folder = self._cache.make(
            _digest([python, *digests]),
            lambda x: self._run([*pip, "--target", str(x), *spec.wheels], "installing its wheels"),
        )
        path = [str(folder), spec.env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")]
        return replace(spec, env={**spec.env, "PYTHONPATH": os.pathsep.join(filter(None, path))})

    def _set_up(self, command: str, folder: Path) -> None:
        # Checkouts that share an interpreter share a stamp, since a setup may install into that interpreter.
        stamp = cache.folder("setups") / _digest([command, self._spec.python, sorted(self._spec.env.items())])
        with cache.locked(stamp.with_suffix(".lock")):
            tracked, others = self._sources(folder)
            sources, products = _read_stamp(stamp)
            left = set(filter(os.path.lexists, products))
            if sources == tracked + others and len(left) == len(products):
                return
            stamp.write_text(json.dumps(["", list(left)]))
            # By the file system's clock, which may lag behind Python's.
            began = stamp.stat().st_ctime_ns
            self._run(["/bin/sh", "-c", command], "its setup")
            products = list(_products(folder, began).union(filter(os.path.lexists, left)))
            # The files that the setup wrote must not make it run again.
            stamp.write_text(json.dumps([tracked + self._sources(folder)[1], products]))

    def _sources(self, folder: Path) -> tuple[str, str]:
        """Digests of the tracked files, and of those that a setup may write: the untracked ones, and torch's.

        They include times, to detect a checkout away and back.
        """
        root = None if self._spec.revision else git.repository_root(folder)
        others = _digest(map(_state, [*(git.untracked(root) if root else ()), *self._torch()]))
        if root is None:
            return _digest([folder, folder.stat().st_ino, self._spec.revision or _THIS_RUN]), others
        return _digest([folder, git.commit_of("HEAD", root), *map(_state, git.tracked(root) or [])]), others

    def _torch(self) -> list[Path]:
        """The version file of the torch that the backend would import. A setup may have yet to install it."""
        command = [self._spec.python or sys.executable, "-c", _FIND_TORCH]
        try:
            environment = executor_environment(os.environ, self._spec.env)
            found = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            return []
        return [Path(os.fsdecode(found)).with_name("version.py")]

    def _run(self, command: Sequence[str], what: str) -> None:
        environment = executor_environment(os.environ, self._spec.env, one_thread=False)
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                command,
                cwd=self._spec.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            code, self._process = self._process.wait(), None
            if code:
                log.seek(max(0, log.tell() - _LOG_TAIL_BYTES))
                lines = log.read().decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:]
                raise BuildFailed(f"{what} failed with exit code {code}: {' | '.join(lines) or 'it printed nothing'}")


def _wheels_after_setup(spec: BackendSpec) -> tuple[str, ...]:
    """A wheel that the setup has built replaces one that was sent to this host."""
    sent = wheels.by_package(filter(os.path.exists, spec.wheels))
    try:
        return tuple((sent | wheels.find_wheels(spec.wheel_patterns, required=not sent)).values())
    except wheels.AmbiguousWheels as why:
        raise BuildFailed(f"after its setup, {why}") from None


def _read_stamp(stamp: Path) -> tuple[str, list[str]]:
    """The digest of the sources that were last set up, and the ignored files that setups have written."""
    try:
        sources, products = json.loads(stamp.read_text())
    except (OSError, ValueError):
        return "", []
    return sources, products


def _products(folder: Path, since: int) -> set[str]:
    found = set()
    for path in git.ignored(root) if (root := git.repository_root(folder)) else ():
        with contextlib.suppress(OSError):
            if path.lstat().st_ctime_ns >= since and _NOT_BUILD_PRODUCTS.isdisjoint(path.parts):
                found.add(str(path))
    return found


def _state(path: Path) -> tuple[object, ...]:
    try:
        found = path.stat()
    except OSError:
        return (path,)
    return path, found.st_size, found.st_mtime_ns


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:32]
