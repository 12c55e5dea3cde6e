"""Builds many of Inductor's C++ kernels in one run of the compiler.

Most of the time that a small kernel takes to build goes to its header and to linking. So kernels wait in a queue, and
are built as one file when a graph needs any of them. Their source and the compiler's flags are Inductor's own.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

# A kernel with other includes or with helpers, such as a GEMM template, could clash with another in one file.
_ONE_FUNCTION = re.compile(r'\s*#include <[\w/]+/cpp_prefix\.h>\s*extern "C"\s+void\s+kernel\(')


@dataclass(frozen=True)
class CppKernel:
    #: The C++ types of the arguments of its function, which is named `kernel`.
    types: tuple[str, ...]
    source: str


class Builder(Protocol):
    """Inductor's cache of C++ kernels."""

    def build_kernel(self, types: Sequence[str], source: str) -> Callable[..., None]: ...

    def build_kernels(self, types: Sequence[Sequence[str]], source: str) -> list[Callable[..., None]]:
        """For a source whose functions are named `kernel_0`, `kernel_1` and so on."""


class NotBuilt(Exception):
    """Ends a call that is made only to generate its kernels."""


class KernelQueue:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._built: dict[CppKernel, Callable[..., None]] = {}
        self._queued: list[CppKernel] = []
        #: The kernels of the graph that is being loaded.
        self._needed: list[CppKernel] = []
        self._only_queues = False

    @contextlib.contextmanager
    def only_queueing(self, queued: list[CppKernel]) -> Iterator[None]:
        """Builds nothing, and adds the kernels to `queued`. A call raises NotBuilt when it reaches a kernel."""
        self._only_queues, before = True, len(self._queued)
        try:
            yield
        finally:
            self._only_queues = False
            queued += self._queued[before:]

    def add(self, types: Sequence[str], source: str) -> Callable[..., None]:
        self._needed.append(kernel := CppKernel(tuple(types), source))
        return partial(self._launch, kernel)

    def build_needed(self) -> None:
        """Builds the kernels that were just added, and with them all that are queued."""
        needed, self._needed = self._needed, []
        if self._only_queues:
            self._queued += needed
        else:
            self.build(needed)

    def build(self, needed: list[CppKernel]) -> None:
        if self._built.keys() >= set(needed):
            return
        # Those that are built already stay in, so that the next run finds the same file in Inductor's cache.
        shared = [x for x in dict.fromkeys(self._queued + needed) if _ONE_FUNCTION.match(x.source)]
        self._queued = []
        if len(shared) > 1:
            # A kernel that does not compile gives its error again below, if this graph needs it.
            with contextlib.suppress(RuntimeError, ImportError):
                functions = self._builder.build_kernels([x.types for x in shared], _one_file(shared))
                self._built.update(zip(shared, functions, strict=True))
        for kernel in needed:
            if kernel not in self._built:
                self._built[kernel] = self._builder.build_kernel(kernel.types, kernel.source)

    def _launch(self, kernel: CppKernel, *arguments: Any) -> None:
        if self._only_queues:
            raise NotBuilt
        self.build([kernel])
        self._built[kernel](*arguments)


def _one_file(kernels: Sequence[CppKernel]) -> str:
    return "".join(f"#define kernel kernel_{n}\n{x.source}\n#undef kernel\n" for n, x in enumerate(kernels))
