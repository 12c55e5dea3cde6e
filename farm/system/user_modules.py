"""Keeps Python's table of modules from giving a user's file another folder's helper, or one that has been edited."""

import contextlib
import importlib.util
import os
import sys
import sysconfig
import time
from collections.abc import Container, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

#: The folders of the files loaded so far, in order, each with the time of its last load.
folders_loaded_from: dict[str, int] = {}


class _BesideLastFile:
    """An import hook. If two of those folders have a module, it chooses the one beside the last file."""

    last = Path()

    def own(self, name: str, instead_of: str) -> ModuleSpec | None:
        folder = str(self.last.parent)
        if instead_of == folder or instead_of not in folders_loaded_from or name == self.last.stem:
            return None
        found = PathFinder.find_spec(name, [folder])
        return found if found and found.has_location else None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        usual = None if path else PathFinder.find_spec(name)
        return self.own(name, import_root(name, usual.origin)) if usual and usual.origin else None


_HOOK = _BesideLastFile()


def prefer_helpers_of(path: Path, again: bool, not_helpers: Container[str]) -> None:
    """From now on, imports find the modules beside this file. With `again`, an edit of one makes them all run anew."""
    folder, now = str(path.parent), time.time_ns()
    since = folders_loaded_from.get(folder, now)
    folders_loaded_from[folder], _HOOK.last = now, path
    if folder not in sys.path:
        sys.path.append(folder)
    if len(folders_loaded_from) > 1 and _HOOK not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _HOOK)
    if finder := sys.path_importer_cache.get(folder):
        finder.invalidate_caches()  # type: ignore[attr-defined]
    helpers = {name: file for name, file in user_modules().items() if file not in not_helpers}
    roots = {name: import_root(name, file) for name, file in helpers.items()}
    own = [name for name, root in roots.items() if root == folder]
    edited = [helpers[name] for name in own if again and changed_at(helpers[name]) > since]
    for file in edited:
        # Bytecode would hide an edit that was made within a second and kept the file's size.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(file)).unlink()
    rivals = [name for name, root in roots.items() if _HOOK.own(name.partition(".")[0], instead_of=root)]
    for name in rivals + (own if edited else []):
        del sys.modules[name]


def user_modules() -> dict[str, str]:
    """The source file of each imported module that is not the interpreter's, an installed package's or the farm's."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items()))
    return {
        name: file
        for name, file in files
        if isinstance(file, str) and file.endswith(".py") and not file.startswith(libraries)
        if name.partition(".")[0] not in ("__main__", "farm", "torch")
    }


def changed_at(file: str) -> int:
    """In nanoseconds. A file that is gone counts as unchanged."""
    try:
        return Path(file).stat().st_ctime_ns
    except OSError:
        return 0


def import_root(name: str, file: str) -> str:
    """The folder from which the module with this name and file is imported."""
    depth = name.count(".") + (Path(file).stem == "__init__") + 1
    return os.path.normpath(file + "/.." * depth)
