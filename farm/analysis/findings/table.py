"""A run's cases and results in arrays, so that millions can be searched at once."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.model import PROGRAM_VARIANTS, Reason, Status
from farm.model.result import ShrunkProgram

#: Positions in a CaseTable. A position appears twice if it stands for two backends.
Rows = NDArray[np.int64]

WORD_AXES = ("dtype", "variant", "layout", "values", "args", "shape")
NUMBER_AXES = ("rank", "size")
KEYS = ("id", "name", *NUMBER_AXES, "suite", "op", *WORD_AXES)
CHUNK = 4096


class CompressedIds:
    """The cases' ids, compressed. Few are ever read, and as strings they would take most of the memory."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._opened = lru_cache(maxsize=64)(lambda n: zlib.decompress(self._chunks[n]).decode().split("\n"))

    def add(self, chunk: Sequence[str]) -> None:
        self._chunks.append(zlib.compress("\n".join(chunk).encode(), 1))

    def __getitem__(self, row: int) -> str:
        return self._opened(row // CHUNK)[row % CHUNK]


class CaseTable:
    def __init__(self, chunks: Iterable[Sequence[Sequence[Any]]]) -> None:
        """Takes the KEYS of each case, in order of id, CHUNK cases at a time."""
        self.names = CompressedIds()
        parts: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        met: dict[str, defaultdict[str, int]] = {axis: defaultdict(count().__next__) for axis in KEYS[4:]}
        for chunk in chunks:
            columns = dict(zip(KEYS, zip(*chunk, strict=True), strict=True))
            self.names.add(columns.pop("name"))
            for key, column in columns.items():
                numbers = map(met[key].__getitem__, column) if key in met else column
                parts[key].append(np.fromiter(numbers, np.int64 if key == "size" else np.int32, len(chunk)))
        #: For an axis of words, `values` holds positions in its `levels`.
        self.values: dict[str, NDArray[Any]] = {key: np.concatenate(parts.pop(key)) for key in list(parts)}
        self.ids = self.values.pop("id")
        self.levels = {axis: sorted(codes) for axis, codes in met.items()}
        for axis, codes in met.items():
            places = np.argsort([codes[level] for level in self.levels[axis]]).astype(np.int32)
            self.values[axis] = places[self.values[axis]]

    def word(self, axis: str, row: int) -> str:
        return self.levels[axis][int(self.values[axis][row])]

    def is_program(self, row: int) -> bool:
        return self.word("variant", row) in PROGRAM_VARIANTS

    def rows(self, ids: Sequence[int] | Rows) -> Rows:
        return np.searchsorted(self.ids, ids).astype(np.int64)


@dataclass(frozen=True)
class Failure:
    backend: str
    row: int
    status: Status
    reason: Reason | None
    message: str
    aten: frozenset[str]
    known: str | None
    in_torch: bool = False
    #: If so, `aten` is what its reference dispatched, and says nothing of the cause.
    raw_kernel: bool = False
    stage: str = ""
    shrunk: ShrunkProgram | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Passes:
    """One backend's passing results, in order of row."""

    rows: Rows
    #: For each, the key of its set of ATen ops.
    aten: Rows


@dataclass(frozen=True)
class ResultTable:
    cases: CaseTable
    failures: Sequence[Failure]
    passes: Mapping[str, Passes]
    aten_sets: Mapping[int, frozenset[str]]

    @cached_property
    def failing(self) -> Mapping[str, Rows]:
        """Each backend's failing rows, in order."""
        return {
            name: np.sort([x.row for x in self.failures if x.backend == name]).astype(np.int64) for name in self.passes
        }
