"""Judges one answer that the caller has computed."""

import contextlib
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm import Call, Promise, Unjudgeable
from farm.authoring import CallOutputs, Fault, describe_error, leaves, outputs_by_path
from farm.model import Detail, Verdict

from ..guards.reuse import overlap
from ..judge import judge, reference
from ..tensors import as_tensors, bits_differ, describe_inputs
from ..torch_internals import native_and_ieee, was_written

_IN_PLACE = "the answer is in an argument's memory, so the argument may have been overwritten. Give the kernel a copy"


def cpu_by_default() -> contextlib.AbstractContextManager[Any]:
    """A test may have made its GPU torch's default device, and the judge's own tensors must not go there."""
    return contextlib.nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def judge_answer(call: Call, actual: Any, arguments: Any) -> Verdict:
    """Raises Unjudgeable if no reference can be trusted. The caller's random state and settings stay as they were.

    `arguments` are the caller's own, of which `call` may have copies.
    """
    by_path = outputs_by_path(actual)
    given = as_tensors(list(by_path.values()))
    state = torch.get_rng_state()
    try:
        with native_and_ieee(), cpu_by_default():
            if (native := reference.run_native(call)).returned is None:
                why = describe_error(native.error or Exception())
                raise Unjudgeable(f"the reference does not run on the CPU: {why}") from native.error
            # What the caller's code did to its own inputs is not known.
            observed = CallOutputs([x if x is None else x.cpu() for x in given], native.returned.inputs, tuple(by_path))
            verdict = judge(call, observed, native, Promise(), lambda: observed)
    except Fault as fault:
        return Verdict("fail", str(fault), fault.reason, "structure")
    finally:
        torch.set_rng_state(state)
    if verdict.status == "pass" and all(x is None for x in given):
        raise Unjudgeable("the reference returns nothing. If it works in place, make it return that tensor")
    if verdict.rule != "structure" and (shared := _overwritten(native.returned, given, arguments)) is not None:
        if verdict.status == "pass" or was_written(shared):
            raise Unjudgeable(_IN_PLACE)
        verdict = replace(verdict, message=f"{_IN_PLACE}. As the arguments are now, {verdict.message}")
    if verdict.status != "fail":
        return verdict
    return replace(verdict, detail=(verdict.detail or Detail()) | Detail(inputs=describe_inputs(call)))


def _overwritten(expected: CallOutputs, answer: list[Tensor | None], arguments: Any) -> Tensor | None:
    """An argument that holds part of the answer, unless the reference also returns a mere view of it."""
    for argument, copy in zip((x for x in leaves(arguments) if isinstance(x, Tensor)), expected.inputs, strict=True):
        if not overlap([argument], answer):
            continue
        if was_written(copy) or bits_differ(argument.detach().cpu(), copy) or not overlap([copy], expected.outputs):
            return argument
    return None
