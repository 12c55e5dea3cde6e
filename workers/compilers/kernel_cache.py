"""Chooses the folder in which Inductor keeps what it has built.

Inductor finds a built kernel by its source and its command line. But much of the arithmetic is in torch's headers. With
one folder, an old binary would hide a change to those, or to the C++ compiler.
"""

import contextlib
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch

from farm.system.cache import DiskCache

from ..backends.cpu import processor_name

_ROOT, _FOLDERS_KEPT = "farm-kernels", 4
# A larger folder is emptied when no executor uses it.
_MOST_BYTES = 1 << 30


def use_folder_for(cpp_compiler: str | None, usual: Path) -> None:
    """From now on, this process shares built kernels only with those that have the same tools."""
    # This process, or the one that started it, may have chosen a folder already.
    root = usual.parent if usual.parent.name == _ROOT else usual / _ROOT
    _, folder = _held_folder(root, cpp_compiler)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)


@cache
def _held_folder(root: Path, cpp_compiler: str | None) -> tuple[DiskCache, Path]:
    """The cache stays open, so that no other process removes the folder."""
    key = hashlib.sha256(repr(list(_tools(cpp_compiler))).encode()).hexdigest()[:32]
    with DiskCache(root, _FOLDERS_KEPT) as folders:
        old = folders.get(key)
        is_full = old is not None and sum(size for _, size, _ in _files(old)) > _MOST_BYTES
    if is_full:
        folders.remove(key)
    return folders, folders.make(key, Path.mkdir)


def _tools(cpp_compiler: str | None) -> Iterator[object]:
    yield torch.__version__, processor_name(), sorted(_files(Path(torch.__file__).parent / "include"))
    if program := cpp_compiler and shutil.which(cpp_compiler):
        # A compiler that is built again keeps its version, and a wrapper such as ccache keeps its file.
        yield Path(program).stat().st_mtime_ns, subprocess.check_output([program, "--version"])


def _files(folder: Path) -> Iterator[tuple[str, int, int]]:
    """The path, size and time of each. Another executor may be removing some."""
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (f"{parent}/{name}" for name in names):
            with contextlib.suppress(FileNotFoundError):
                found = os.stat(path)  # noqa: PTH116
                yield path, found.st_size, found.st_mtime_ns
