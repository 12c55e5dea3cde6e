"""Writes a file whole or not at all."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from farm.model.errors import UsageError


def require_writable(path: Path) -> None:
    """Creates the file's folder. Call it before long work, so that a wrong path is reported early."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    require_writable(path)
    # A link or a device, such as /dev/stdout, cannot be replaced by renaming.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            yield file
        if not in_place:
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        if not in_place and draft.exists():
            draft.unlink()
