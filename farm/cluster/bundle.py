"""The user's files, packed so that a run can send them to hosts that share no file system with it."""

import hashlib
import os
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.model.errors import UsageError
from farm.model.protocol import WorkerSpec
from farm.system import git

MAX_BYTES, MAX_FILES = 4 << 30, 100_000


@dataclass(frozen=True)
class SourceBundle:
    """A folder's files, or one wheel. On a host they appear under a folder of the same name."""

    origin: Path
    archive: Path
    digest: str


class Packer:
    """Packs each folder once, so that every host gets the same bytes, however late it joins."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="farm-bundle-")
        self._packed: dict[tuple[Path, ...], SourceBundle] = {}
        self._listed: dict[Path, set[Path]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._folder.cleanup()

    def needed_by(self, worker: WorkerSpec) -> list[SourceBundle]:
        spec = worker.backend
        named = [Path(x) for x in (spec.folder, *(s.path for s in worker.suites), *spec.user_code) if x and x[0] == "/"]
        roots = {git.repository_root(x) or x for x in (path if path.is_dir() else path.parent for path in named)}
        outermost = [root for root in roots if not any(other in root.parents for other in roots)]
        with self._lock:
            folders = [self._project(root, [x for x in named if x.is_relative_to(root)]) for root in sorted(outermost)]
            return folders + [self._pack(Path(wheel), [Path(wheel)], (Path(wheel),)) for wheel in spec.wheels]

    def _project(self, root: Path, named: Sequence[Path]) -> SourceBundle:
        if root not in self._listed:
            tracked = git.tracked(root)
            known = None if tracked is None else tracked + git.untracked(root)
            self._listed[root] = set(_follow_links(_walk(root) if known is None else known, known or ()))
        listed = self._listed[root]
        # A file that the user named is sent even if git ignores it, and so are the files beside it.
        ignored = [x for x in named if not any(path.is_relative_to(x) for path in listed)]
        extra = {path for x in ignored for path in _follow_links(_walk(x if x.is_dir() else x.parent), ())} - listed
        return self._pack(root, sorted(listed | extra), (root, *sorted(extra)))

    def _pack(self, origin: Path, files: Sequence[Path], key: tuple[Path, ...]) -> SourceBundle:
        if key not in self._packed:
            archive, digest = Path(self._folder.name, f"{len(self._packed)}.zip"), hashlib.sha256()
            try:
                _check_size(origin, len(files), sum(path.stat().st_size for path in files))
                with zipfile.ZipFile(
                    archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
                ) as out:
                    for path in files:
                        out.write(path, path.relative_to(origin.parent))
                        entry = out.infolist()[-1]
                        # A zip file's own times are rough, and have no time zone.
                        entry.comment = b"%d" % path.stat().st_mtime_ns
                        with path.open("rb") as file:
                            content = hashlib.file_digest(file, "sha256").hexdigest()
                        digest.update(f"{entry.filename!r} {entry.external_attr >> 16 & 0o100} {content}".encode())
            except (OSError, UnicodeError) as error:
                raise UsageError(f"cannot pack {origin} for the cluster: {error}.") from None
            self._packed[key] = SourceBundle(origin, archive, digest.hexdigest()[:32])
        return self._packed[key]


def _check_size(origin: Path, files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise UsageError(
            f"{origin} is too large to travel to the cluster: the limits are {MAX_FILES:,} files and "
            f"{MAX_BYTES >> 30} GiB. Have git ignore what workers do not need, or give the suite its own folder."
        )


def _walk(root: Path) -> Iterator[Path]:
    """The files and the links to folders, except hidden files, caches and virtual environments."""
    count = 0
    for folder, below, names in os.walk(root):
        below[:] = [
            x for x in below if x[0] != "." and x != "__pycache__" and not Path(folder, x, "pyvenv.cfg").exists()
        ]
        _check_size(root, count := count + len(names), 0)
        yield from (Path(folder, name) for name in names if name[0] != ".")
        yield from (path for name in below if (path := Path(folder, name)).is_symlink())


def _follow_links(paths: Iterable[Path], known: Sequence[Path]) -> Iterator[Path]:
    """The files, with each link to a folder replaced by that folder's files, or by those that git knows there."""
    for path in paths:
        if path.is_file():
            yield path
        elif path.is_symlink() and path.is_dir():
            real = path.resolve()
            if not any(above.resolve().is_relative_to(real) for above in path.parents):
                inside = [x for x in known if x.is_relative_to(real)] or _walk(real)
                yield from _follow_links((path / x.relative_to(real) for x in inside), known)


def unpack(archive: Path, folder: Path) -> None:
    """The files keep the order of their times, by which `make` tells what is out of date.

    The times themselves are all of this moment, and so newer than whatever this host has built before.
    """
    with zipfile.ZipFile(archive) as packed:
        now, newest_first = time.time_ns(), sorted({int(entry.comment) for entry in packed.infolist()}, reverse=True)
        times = {sent: now - 1000 * rank for rank, sent in enumerate(newest_first)}
        for entry in packed.infolist():
            path = Path(packed.extract(entry, folder))
            os.utime(path, ns=(times[int(entry.comment)],) * 2)
            if entry.external_attr >> 16 & 0o100:
                path.chmod(0o755)


def relocate(worker: WorkerSpec, places: Mapping[str, str], revision: str) -> WorkerSpec:
    def move(path: str, choose: Callable[..., str] = max) -> str:
        old = choose((old for old in places if path == old or path.startswith(f"{old}/")), key=len, default="")
        return places.get(old, "") + path.removeprefix(old)

    spec = worker.backend
    fields = ("context", "hook", "implementation", "python", "folder")
    paths = {name: move(path) for name in fields if (path := getattr(spec, name))}
    env = {name: ":".join(map(move, value.split(":"))) for name, value in spec.env.items()}
    # A pattern may be a wheel's whole name. It then stands for what a setup builds in the project's copy.
    wheels = {
        "wheels": tuple(map(move, spec.wheels)),
        "wheel_patterns": tuple(move(x, min) for x in spec.wheel_patterns),
    }
    spec = replace(spec, **paths, **wheels, env=env, revision=revision)  # type: ignore[arg-type]
    suites = tuple(replace(suite, path=suite.path and move(suite.path)) for suite in worker.suites)
    workdir = move(worker.workdir or str(Path.cwd()))
    return replace(worker, backend=spec, suites=suites, workdir=None if workdir == str(Path.cwd()) else workdir)
