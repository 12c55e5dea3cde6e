"""Keeps Python's table of modules from giving a user's file another folder's helper, or one that has been edited."""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import time
from pathlib import Path

#: The folders of the files loaded so far, in order, each with the time of its last load.
folders_loaded_from: dict[str, int] = {}


def prefer_folder_of(path: Path, again: bool) -> None:
    """From now on, the modules beside this file go before those of the same name beside files that were loaded earlier.

    With `again`, they are all imported anew if one has been edited since the folder's last load.
    """
    folder, now = str(path.parent), time.time_ns()
    since = folders_loaded_from.get(folder, now)
    folders_loaded_from[folder] = now
    loaded = (n for n, entry in enumerate(sys.path) if str(Path(entry).absolute()) in folders_loaded_from)
    first = next(loaded, len(sys.path))
    sys.path[first:] = [folder, *(entry for entry in sys.path[first:] if entry != folder)]
    importlib.invalidate_caches()
    own, dropped = {}, []
    for name, file in user_modules().items():
        home = os.path.normpath(file / ("../" * (name.count(".") + (file.stem == "__init__") + 1)))
        if home == folder and file != path:
            own[name] = file
        elif home != folder and home in folders_loaded_from and _has_module(folder, name.partition(".")[0]):
            dropped.append(name)
    edited = [file for file in own.values() if again and changed_since(file, since)]
    for file in edited:
        # Bytecode would hide an edit that was made within a second and kept the file's size.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    for name in (*dropped, *(own if edited else ())):
        del sys.modules[name]


def user_modules() -> dict[str, Path]:
    """The source of each imported module that is not the interpreter's, an installed package's or the farm's."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items()))
    return {
        name: Path(file)
        for name, file in files
        if isinstance(file, str) and file.endswith(".py") and not file.startswith(libraries)
        if name.partition(".")[0] not in ("__main__", "farm", "torch")
    }


def changed_since(file: Path, nanoseconds: int) -> bool:
    try:
        return file.stat().st_ctime_ns > nanoseconds
    except OSError:
        return False


def _has_module(folder: str, name: str) -> bool:
    found = importlib.machinery.PathFinder.find_spec(name, [folder])
    return bool(found and found.has_location)
