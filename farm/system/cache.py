"""Folders that are kept between runs only to save time."""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path


def location(name: str) -> Path:
    """Where a folder of the user's cache is, whether or not it exists."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "farm", name)  # noqa: PTH111


def folder(name: str) -> Path:
    """A folder in the user's cache. If that is not writable, a temporary folder that ends with this process."""
    path = location(name)
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
        # It may hold a copy of a private repository.
        path.chmod(0o700)
        if os.access(path, os.W_OK | os.X_OK):
            return path
    return Path(_temporary().name, name)


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="farm-cache-", ignore_cleanup_errors=True)


@contextlib.contextmanager
def locked(path: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, how)
        yield


class DiskCache(contextlib.ExitStack):
    """Folders by key. The least recently used go when there are too many, unless they are in use."""

    def __init__(self, root: Path, most: int) -> None:
        super().__init__()
        self._root = root
        self._most = most

    def get(self, key: str) -> Path | None:
        """The key's folder, or None. It is not evicted until `close`."""
        self.enter_context(locked(self._root / f"{key}.use", fcntl.LOCK_SH))
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._root / f"{key}.ready")
            return self._root / key
        return None

    def make(self, key: str, fill: Callable[[Path], None]) -> Path:
        """The key's folder. `fill` is called to create it if it is not cached."""
        with locked(self._root / f"{key}.make"):
            if not self.get(key):
                shutil.rmtree(self._root / key, ignore_errors=True)
                fill(self._root / key)
                (self._root / f"{key}.ready").touch()
        with contextlib.suppress(FileNotFoundError):
            for old in sorted(self._root.glob("*.ready"), key=os.path.getmtime)[: -self._most]:
                self.remove(old.stem)
        return self._root / key

    def remove(self, key: str) -> None:
        """Does nothing while the folder is in use."""
        with contextlib.suppress(BlockingIOError), locked(self._root / f"{key}.use", fcntl.LOCK_EX | fcntl.LOCK_NB):
            (self._root / f"{key}.ready").unlink(missing_ok=True)
            shutil.rmtree(self._root / key, ignore_errors=True)
