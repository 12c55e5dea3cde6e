"""A case, its axes, and the group that it belongs to."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, get_args

Depth = Literal["quick", "standard", "deep"]
DEPTHS: tuple[Depth, ...] = get_args(Depth)
AXES = ("dtype", "variant", "layout", "values", "shape", "args", "rank", "size")
LAYOUTS = ("contiguous", "offset", "transposed", "stepped", "broadcast", "channels_last", "channels_last_3d")
#: A case with one of these variants is a program of several ops. Its `op` does not say which of them is at fault.
PROGRAM_VARIANTS = ("program", "intermediates", "backward", "sequence")
#: The variants that a runtime for inference does not run.
NON_INFERENCE_VARIANTS = ("gradient", "out", "inplace", "error")
#: The variants of a model's cases: one ATen call that it makes, and the whole of it.
CALL_VARIANT, MODEL_VARIANT = "call", "model"
_EXPLORED = re.compile(r"/(explored\.\d+\.\d+)-")


def explored_key(seed: int, number: int) -> str:
    """What the name of an explored program begins with. Its suite can draw the program again from that."""
    return f"explored.{seed}.{number}"


def explored_key_in(case_id: str) -> str | None:
    return found[1] if (found := _EXPLORED.search(case_id)) else None


def model_of_call(case_id: str) -> str:
    """`encoder` for `models/addmm/float32/encoder/t768+t24x3072+t3072x768.transposed`."""
    return case_id.split("/")[3]


@dataclass(frozen=True)
class Group:
    """The cases of one operator in one dtype. A suite lists its cases a group at a time."""

    suite: str
    op: str
    dtype: str

    def case_id(self, structure: str) -> str:
        return f"{self.suite}/{self.op}/{self.dtype}/{structure}"

    def placeholder(self) -> Case:
        """The one case of a group that could not be listed. Its result says why."""
        return Case(self.case_id("unlisted"), self.suite, self.op, self.dtype)


@dataclass(frozen=True)
class Case:
    """One call on one set of inputs. `recipe` is what its suite needs to make them again."""

    id: str
    suite: str
    op: str
    dtype: str
    variant: str = "plain"
    layout: str = "contiguous"
    values: str = "sample"
    shape: str = "sample"
    args: str = "sample"
    rank: int = 0
    size: int = 0
    recipe: tuple[int | str, ...] | None = None
    aten: tuple[str, ...] = ()
    #: Equal for the cases of a group that differ only in values, so that one compilation serves them.
    form: int = 0
    #: The bytes that it needs, where that may be more than an executor is allowed.
    memory: int = 0
    #: Whether a backend that compiles leaves it out below `deep`, because other cases are a better use of its time.
    spare: bool = False

    @property
    def group(self) -> Group:
        return Group(self.suite, self.op, self.dtype)
