"""Checks which of a program's outputs share memory. A caller who writes to one of them later would notice a change."""

from itertools import combinations

from farm import Call
from farm.authoring import CallOutputs
from farm.model import Verdict


def _differing_pair(call: Call, observed: CallOutputs, native: CallOutputs) -> tuple[int, int] | None:
    """Two tensors that share memory in only one of the runs, as positions among the inputs and then the outputs."""
    if not (call.program and observed.sharing):
        return None
    inputs = len(native.inputs)
    for a, b in combinations([*range(inputs), *(inputs + n for n in call.program.sharing)], 2):
        if (observed.sharing[a] == observed.sharing[b]) != (native.sharing[a] == native.sharing[b]):
            return a, b
    return None


def mismatch(call: Call, observed: CallOutputs, native: CallOutputs | None) -> Verdict | None:
    if native is None or (pair := _differing_pair(call, observed, native)) is None:
        return None
    inputs = len(native.inputs)
    first, second = (f"argument {n}" if n < inputs else f"output {n - inputs}" for n in pair)
    should = native.sharing[pair[0]] == native.sharing[pair[1]]
    how = "should share memory with {}, and does not" if should else "shares memory with {}, and should not"
    return Verdict("fail", f"{second} {how.format(first)}", "aliased", "structure")
