"""Finds the user's files that each operator depends on. When in doubt, it lists more files or omits the operator."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from farm import Kernel

from .headers import kernel_sources
from .imports import ImportGraph


def source_files(
    python: Mapping[str, Collection[Path]],
    kernels: Mapping[str, Kernel],
    backend_code: Iterable[str],
    all_kernels: Iterable[Kernel],
) -> dict[str, tuple[str, ...]]:
    """`python` has the files that define each operator, and `kernels` those operators that are raw kernels.

    `backend_code` has the backend's files and modules, and `all_kernels` the kernels of every suite in the run.
    """
    imports = ImportGraph()
    shared = [x for name in backend_code for x in ([Path(name)] if name.endswith(".py") else imports.of_module(name))]
    # A torch operator or a test may call an extension that was built from any kernel's sources.
    built = _of_kernels({*all_kernels, *kernels.values()})
    closures = {files: imports.closure([*files, *shared]) for files in set(map(frozenset, python.values()))}
    sources = {}
    for op, files in python.items():
        code, native = closures[frozenset(files)], kernel_sources(kernels[op]) if op in kernels else built
        if code is not None and native is not None:
            sources[op] = tuple(sorted(map(str, code | native)))
    return sources


def _of_kernels(kernels: Iterable[Kernel]) -> set[Path] | None:
    found = list(map(kernel_sources, kernels))
    return None if None in found else {file for files in found for file in files or ()}
