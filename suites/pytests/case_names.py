"""Names a collected test by its place below the suite, which does not depend on where pytest was started."""

from __future__ import annotations

import os
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pytest
import torch

from farm import Case
from farm.model.pytests import NO_DTYPE, CaseNamer, first_dtype


def names_of(path: Path, node: pytest.Item | pytest.Collector | None, suite: Path) -> list[str]:
    place = Path(os.path.relpath(path, suite))
    inside = list(dropwhile(lambda x: not isinstance(x, pytest.File), node.listchain() if node else ()))[1:]
    return [*(part.removesuffix(".py") for part in place.parts), *(x.name for x in inside)]


def case_of(item: pytest.Item, suite: Path, namer: CaseNamer) -> Case:
    names = names_of(item.path, item, suite)
    function, _, parameters = item.name.partition("[")
    # pytest calls a dtype among the parameters `dtype0`, so its name does not tell.
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    dtype = first_dtype(filter(_is_dtype, values))
    return namer.case([*names[:-1], function], parameters.removesuffix("]"), None if dtype == NO_DTYPE else dtype)


def _is_dtype(value: object) -> bool:
    return isinstance(value, (torch.dtype, np.dtype)) or (isinstance(value, type) and issubclass(value, np.generic))
