"""Brings a backend's own build up to date on this host, so that no case ever runs on a stale binary."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from farm import cache, git
from farm.protocol import BackendSpec

from .process.environment import executor_environment

_WHEEL_SETS_KEPT = 8
_LINES_SHOWN = 8
# Without git nothing tells sources from what was built, so the setup runs once in each run.
_THIS_RUN = uuid.uuid4().hex


class BuildFailed(Exception):
    pass


class Builder:
    def __init__(self, spec: BackendSpec) -> None:
        self._spec = spec
        self._shelf = cache.Shelf("wheels", _WHEEL_SETS_KEPT)
        self._process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if process := self._process:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        self._shelf.close()

    def built(self) -> BackendSpec:
        """The backend, with its wheels on its executors' path."""
        spec = self._spec
        if spec.setup:
            self._set_up(spec.setup, Path(spec.folder or "."))
        if not spec.wheels:
            return spec
        python = spec.python or sys.executable
        digests = []
        for wheel in spec.wheels:
            with Path(wheel).open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps", "--no-index"]
        folder = self._shelf.make(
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
            if stamp.exists() and stamp.read_text() == tracked + others:
                return
            stamp.unlink(missing_ok=True)
            self._run(["/bin/sh", "-c", command], "its setup")
            # What it wrote itself is no reason to run it again.
            stamp.write_text(tracked + self._sources(folder)[1])

    def _sources(self, folder: Path) -> tuple[str, str]:
        """Digests of what git tracks, and of what it could. Times count, so a checkout away and back is seen."""
        root = None if self._spec.revision else git.top(folder)
        if root is None:
            return _digest([folder, folder.stat().st_ino, self._spec.revision or _THIS_RUN]), ""
        tracked, others = git.tracked(root) or [], git.untracked(root)
        return _digest([folder, git.commit_of("HEAD", root), *map(_state, tracked)]), _digest(map(_state, others))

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
                log.seek(max(0, log.tell() - 2000))
                lines = log.read().decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:]
                raise BuildFailed(f"{what} failed with exit code {code}: {' | '.join(lines) or 'it printed nothing'}")


def _state(path: Path) -> tuple[object, ...]:
    try:
        found = path.stat()
    except OSError:
        return (path,)
    return path, found.st_size, found.st_mtime_ns


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:32]
