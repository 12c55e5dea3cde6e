"""Finds the results of a program that must be more precise than the program as a whole.

In `return x.half() * 2, y.exp(), y.flip(0)` the narrowest dtype is float16. But the second result depends on no float16
value, and the third is only moved.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch

from .graph import AUTOCAST_DTYPE, Graph, Step
from .trial import Trial, dtype_name, dtypes_named_in

_COMPUTED = "computed"
_NARROWEST_FIRST = ("bfloat16", "float16", "float32", "float64")


def finer_results(graph: Graph, trials: Sequence[Trial], precision: str) -> dict[int, str]:
    """The value of `Program.finer`."""
    outputs = len(graph.outputs)
    first_argument = (outputs + len(graph.differentiated)) * len(trials)
    finer = {}
    for n, trial in enumerate(trials):
        history = _history(graph, trial)
        places = dict(enumerate(graph.outputs, n * outputs))
        places |= {first_argument + graph.buffers.index(x.source): k for k, x in graph.calls[n].items() if x.is_buffer}
        for place, name in places.items():
            if trial.values[name].is_floating_point() and (rule := _rule(history[trial.memory[name]])) != precision:
                finer[place] = rule
    return finer


def _history(graph: Graph, trial: Trial) -> Mapping[str, set[str]]:
    """For each memory: the dtypes that its values have been in, and `_COMPUTED` unless they were only moved."""
    history: defaultdict[str, set[str]] = defaultdict(set)
    for name, memory in trial.memory.items():
        history[memory].add(dtype_name(trial.values[name].dtype))
    for step in graph.steps:
        read = (history[trial.memory[name]] for name in step.operands if name in trial.memory)
        added = set(_effects(step, trial, bool(graph.autocast))).union(*read)
        for name in (*step.results, *trial.written_by(step)):
            history[trial.memory[name]] |= added
    return history


def _effects(step: Step, trial: Trial, autocast: bool) -> Iterator[str]:
    yield from dtypes_named_in(step.text)
    # A compiler may compute an expression of Python numbers in the tensor's dtype.
    takes_number = not all(name in trial.memory for name in step.operands)
    if step.rounding != "moves" or takes_number or step in trial.updated:
        yield _COMPUTED
    # Autocast may narrow a product inside an op that returns float32.
    if autocast and step.rounding == "often":
        yield AUTOCAST_DTYPE


def _rule(history: set[str]) -> str:
    dtypes = history - {_COMPUTED}
    floats = {name for name in dtypes if getattr(torch, name).is_floating_point}
    if _COMPUTED not in history and len(floats) == 1:
        return "moves"
    # Integers become floats of the default dtype, even on the way to a wider answer.
    return min(floats | ({"float32"} if dtypes - floats else set()), key=_NARROWEST_FIRST.index)
