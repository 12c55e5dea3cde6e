"""Matches a launch's arguments to the indices of a Metal kernel's three argument tables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from farm.authoring import Fault

from ..declarations import declared_parameters
from ..runtime import Argument, Kind, Parameter

_CONTENTS: dict[Kind, str] = {"buffer": "buffers and values", "texture": "textures", "local": "threadgroup arrays"}


@dataclass(frozen=True, order=True)
class Slot:
    """A parameter, as Metal's reflection describes it. Values are in the table of buffers."""

    table: Kind
    index: int
    name: str
    #: What a buffer points to: its dtype if it is a plain number, and its bytes.
    dtype: str | None = None
    size: int = 0


def parameters_of(slots: Sequence[Slot], text: str, kernel: str) -> tuple[Parameter, ...] | None:
    """The parameters in the table of buffers. None if there are textures, whose positions are unknown."""
    if any(slot.table == "texture" for slot in slots):
        return None
    # Reflection shows a reference as a pointer, and any number of elements is right for a pointer.
    references = {
        match[2]: match[1].strip()
        for parameter in declared_parameters(text, kernel)
        if (match := re.fullmatch(r"(.*&)\s*(\w+)", parameter))
    }
    return tuple(
        Parameter(slot.name, None, references[slot.name], slot.dtype, slot.size)
        if slot.name in references
        else Parameter(slot.name)
        for slot in sorted(slots)
        if slot.table == "buffer"
    )


def bound(kernel: str, slots: Sequence[Slot], arguments: Sequence[Argument]) -> list[tuple[int, Argument]]:
    """Each argument with its index: those of one table fill its slots from the lowest index up."""
    pairs = []
    for table, contents in _CONTENTS.items():
        wanted = sorted(slot for slot in slots if slot.table == table)
        given = [x for x in arguments if ("buffer" if x.kind == "value" else x.kind) == table]
        if len(given) != len(wanted):
            names = ", ".join(slot.name for slot in wanted)
            raise Fault("raised", f"kernel {kernel} takes {len(wanted)} {contents} ({names}), but got {len(given)}")
        for slot, argument in zip(wanted, given, strict=True):
            if argument.kind == "value" and len(argument.content) < slot.size:
                raise Fault(
                    "raised",
                    f"parameter {slot.name} of kernel {kernel} takes {slot.size} bytes, "
                    f"but got {len(argument.content)}",
                )
            pairs.append((slot.index, argument))
    return pairs
