"""Judges again each result of a program that owes nothing to the program's narrowest dtype."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from farm import Call, Promise, Unjudgeable
from farm.authoring import CallOutputs
from farm.model import Verdict

from .formats import format_of
from .values import ValueComparison


def verdicts(
    call: Call, observed: CallOutputs, wide: CallOutputs, written: Sequence[int], promise: Promise
) -> Iterator[Verdict]:
    """One for each rule in `Program.finer`. The other results are made empty, so that positions stay the same."""
    finer = call.program.finer if call.program and call.traits.kind != "moves" else {}
    places = [*range(len(wide.outputs)), *(len(wide.outputs) + n for n in written)]

    def pick(rule: str, run: CallOutputs) -> list[Tensor]:
        tensors = [*run.outputs, *run.inputs]
        return [x if finer.get(n) == rule and (x := tensors[n]) is not None else torch.empty(0) for n in places]

    for rule in dict.fromkeys(finer[n] for n in places if n in finer):
        judged = replace(call, traits=replace(call.traits, kind="moves")) if rule == "moves" else call
        storage = format_of(torch.float64 if rule == "moves" else getattr(torch, rule))
        comparison = ValueComparison(judged, pick(rule, observed), partial(pick, rule), storage, promise)
        with contextlib.suppress(Unjudgeable):
            yield comparison.against(pick(rule, wide))
