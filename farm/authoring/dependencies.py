"""Which of the user's files each operator is made from. In doubt it names more, or says nothing of the operator."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from farm.model.protocol import BackendSpec

from .headers import kernel_sources
from .imports import ImportGraph
from .kernel import Kernel


@dataclass(frozen=True)
class SharedSources:
    """What a run has besides one suite. A file that one operator lists may matter to others through these."""

    backend: BackendSpec | None = None
    #: The kernels of all of the user's suites.
    kernels: tuple[Kernel, ...] = ()


def source_files(
    python: Mapping[str, Collection[Path]], kernels: Mapping[str, Kernel], around: SharedSources
) -> dict[str, tuple[str, ...]]:
    """`python` has the files that define each operator, and `kernels` those operators that are raw kernels."""
    imports = ImportGraph()
    everyones = _of_backend(around.backend, imports) if around.backend else []
    # A torch operator or a test may call an extension that was built from any kernel's sources.
    built = _of_kernels({*around.kernels, *kernels.values()})
    closures = {files: imports.closure([*files, *everyones]) for files in set(map(frozenset, python.values()))}
    sources = {}
    for op, files in python.items():
        code, native = closures[frozenset(files)], kernel_sources(kernels[op]) if op in kernels else built
        if code is not None and native is not None:
            sources[op] = tuple(sorted(map(str, code | native)))
    return sources


def _of_backend(backend: BackendSpec, imports: ImportGraph) -> list[Path]:
    context = (backend.context or "").rpartition(":")[0]
    modules = [*backend.imports, *([] if context.endswith(".py") else [context])]
    return [file for name in modules for file in imports.of_module(name)] + [Path(context)] * context.endswith(".py")


def _of_kernels(kernels: Iterable[Kernel]) -> set[Path] | None:
    found = list(map(kernel_sources, kernels))
    return None if None in found else {file for files in found for file in files or ()}
