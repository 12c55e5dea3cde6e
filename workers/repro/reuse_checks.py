"""The ends of scripts for the faults that show only when a function is called twice, or is not waited for."""

import re
from collections.abc import Sequence

from farm import Call
from farm.model import Verdict

from ..evidence import STALE, STATIC_BUFFER
from ..guards import late_work as delays
from ..judge.other_values import with_other_values
from ..torch_internals import TREE_LEAVES_SOURCE
from . import checks
from .literals import values_of

_TENSORS = f"def tensors(tree): return [x for x in {TREE_LEAVES_SOURCE}(tree) if torch.is_tensor(x)]"


def aliasing(verdict: Verdict, calling: list[str], inputs: Sequence[str]) -> list[str]:
    """The lines that follow one call."""
    is_static = verdict.message == STATIC_BUFFER
    earlier = ["earlier = result", *calling] if is_static else [f"earlier = {inputs[int(verdict.message.split()[-1])]}"]
    memory = "def memory(tree): return {x.untyped_storage().data_ptr() for x in tensors(tree)}"
    observed = '"shared memory" if memory(result) & memory(earlier) else "new memory"'
    return [*earlier, _TENSORS, memory, *checks.equality('"new memory"', observed)]


def sharing(verdict: Verdict) -> list[str]:
    """The lines that follow a program whose outputs share the wrong memory."""
    places = re.findall(r"(output|argument) (\d+)", verdict.message)
    one, other = (f"result[{n}]" if kind == "output" else f"x{n}" for kind, n in places)
    same = f"{one}.untyped_storage().data_ptr() == {other}.untyped_storage().data_ptr()"
    expected = '"new memory"' if verdict.message.endswith("should not") else '"shared memory"'
    return checks.equality(expected, f'"shared memory" if {same} else "new memory"')


def with_earlier_call(call: Call, verdict: Verdict, calling: list[str], inputs: Sequence[str]) -> list[str]:
    """Two calls on the same tensors. The second has the values for which the answer is wrong."""

    def filled(source: Call) -> list[str]:
        return [f"{name}.copy_({values_of(x)})" for name, x in zip(inputs, source.tensors(), strict=True)]

    other = filled(with_other_values(call))
    return (
        [*other, *calling, *filled(call), *calling]
        if verdict.message.startswith(STALE)
        else [*calling, *other, *calling]
    )


def late_work(calling: list[str], device: str) -> list[str]:
    changed = "any(not a.nan_to_num().equal(b.nan_to_num()) for a, b in zip(at_return, tensors(result)))"
    return [
        f"from {delays.__name__} import other_work_delayed",
        _TENSORS,
        f"with other_work_delayed(torch.device({device!r})):",
        *checks.indent(calling),
        "    at_return = [x.clone() for x in tensors(result)]",
        *checks.equality('"no later write"', f'"a later write" if {changed} else "no later write"'),
    ]
