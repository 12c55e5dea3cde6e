"""Gives each process its own folder for the C++ and CUDA extensions that candidates build.

torch builds an extension in a folder named after it, and candidates for one task often choose one name. A process that
finds another at work there waits, and then imports the other's binary.
"""

import contextlib
import fcntl
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from farm.system import cache

_VARIABLE = "TORCH_EXTENSIONS_DIR"


@contextlib.contextmanager
def building_alone() -> Iterator[None]:
    """The folder stays in use afterwards, because a candidate may build in its constructor or its first call."""
    _, folder = _held_folder(os.getpid())
    if folder:
        os.environ[_VARIABLE] = str(folder)
    try:
        yield
    except Exception:
        # torch does not try a failed build again in one process. It would import the binary of an earlier source.
        for binary in folder.glob("*/*.so") if folder else ():
            binary.unlink()
        raise


@functools.cache
def _held_folder(process: int) -> tuple[contextlib.ExitStack, Path | None]:
    """The first that no process holds. Later runs use the same ones, so an unchanged source is not built again."""
    root, held = Path(os.environ.get(_VARIABLE) or cache.folder("extensions")).absolute(), contextlib.ExitStack()
    # In another folder torch would build and load again what this process has, and an operator may be registered once.
    if (extensions := sys.modules.get("torch.utils.cpp_extension")) and extensions.JIT_EXTENSION_VERSIONER.entries:
        return held, None
    for number in itertools.count():
        folder = root / f"farm-{number}"
        with contextlib.suppress(BlockingIOError):
            held.enter_context(cache.locked(folder / "in-use", fcntl.LOCK_EX | fcntl.LOCK_NB))
            break
    # torch would wait for ever for a build whose process was killed.
    for lock in folder.glob("*/lock"):
        lock.unlink()
    return held, folder
