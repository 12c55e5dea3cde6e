"""A run's cases and results in arrays, so that millions can be searched at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.words import Reason, Status

#: Positions in a CaseTable. One may come twice, for two backends.
Rows = NDArray[np.int64]

WORD_AXES = ("dtype", "variant", "layout", "values", "args", "shape")
NUMBER_AXES = ("rank", "size")


class CaseTable:
    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """`columns` has each case's `id`, `name`, `suite` and `op`, and its axes, in order of id."""
        self.ids = np.array(columns["id"], np.int64)
        self.names = columns["name"]
        #: For an axis of words, `values` holds positions in its `levels`.
        self.values: dict[str, Rows] = {axis: np.array(columns[axis], np.int64) for axis in NUMBER_AXES}
        self.levels: dict[str, list[str]] = {}
        for axis in ("suite", "op", *WORD_AXES):
            self.levels[axis] = sorted(set(columns[axis]))
            codes = {level: code for code, level in enumerate(self.levels[axis])}
            self.values[axis] = np.fromiter(map(codes.__getitem__, columns[axis]), np.int64, len(self.ids))

    def word(self, axis: str, row: int) -> str:
        return self.levels[axis][int(self.values[axis][row])]

    def rows(self, ids: Sequence[int] | Rows) -> Rows:
        return np.searchsorted(self.ids, ids).astype(np.int64)


@dataclass(frozen=True)
class Failure:
    backend: str
    row: int
    status: Status
    reason: Reason | None
    message: str
    error: float | None
    aten: frozenset[str]
    known: str | None


@dataclass(frozen=True)
class Passes:
    """One backend's passing results, in order of row."""

    rows: Rows
    #: For each, the key of its set of ATen ops.
    aten: Rows


@dataclass(frozen=True)
class Outcomes:
    cases: CaseTable
    failures: Sequence[Failure]
    passes: Mapping[str, Passes]
    aten_sets: Mapping[int, frozenset[str]]
    #: The backends whose work is done by ATen's ops, so that two operators can share a faulty one.
    through_aten: frozenset[str]

    @cached_property
    def failing(self) -> Mapping[str, Rows]:
        """Each backend's failing rows, in order."""
        return {
            name: np.sort([x.row for x in self.failures if x.backend == name]).astype(np.int64) for name in self.passes
        }
