"""A user's function cannot be wrong for doing exactly what its own reference does.

The judge runs the reference in float64 on dense inputs. On the case's own dtype and strides the reference may do
something else: overflow, meet a bug of torch's, or raise. A function that does just the same is `unjudged`.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

import torch

from farm import Call, Unjudgeable
from farm.model import Verdict

from ..outcome import CallOutputs, invoke, outputs_differ
from ..tensors import InputCopier
from . import reference


def require_own_fault(call: Call, observed: CallOutputs | BaseException, verdict: Verdict) -> Verdict:
    """The verdict, unless it is a failure that the call's reference shares."""
    if call.custom and verdict.status == "fail" and _reference_does_the_same(call, observed):
        raise Unjudgeable(f"its reference does the same in {call.dtype}, and not in float64: {verdict.message}")
    return verdict


def _reference_does_the_same(call: Call, observed: CallOutputs | BaseException) -> bool:
    try:
        model = invoke(reference.functional(call), InputCopier(torch.clone), contextlib.nullcontext)
    except Exception as error:  # noqa: BLE001  (raising is what the reference does with these inputs)
        return type(error) is type(observed) and str(error) == str(observed)
    if not isinstance(observed, CallOutputs):
        return False
    # An in-place variant changes the input that holds its answer, and the reference does not.
    inputs = [model.inputs[n] if n in observed.reused else x for n, x in enumerate(observed.inputs)]
    return not outputs_differ(replace(observed, inputs=inputs), model)
