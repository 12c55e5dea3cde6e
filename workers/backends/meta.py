"""`meta`: shape and dtype inference. It computes nothing, and is held against real execution on the CPU."""

from __future__ import annotations

import re
from dataclasses import replace

import torch

from farm import Call, Unsupported
from farm.words import Verdict

from ..dispatched import registered_for
from ..outcome import Bypassed, Context, Outcome, Rejected, describe, perform
from ..tensors import Move
from .base import Backend, Description, Staging

_NEEDS_VALUES = re.compile(r"on meta tensors|out of meta tensor|data.dependent|without output_size", re.IGNORECASE)


class Meta(Backend):
    def describe(self) -> Description:
        return Description("meta", on_processor=True)

    def registered(self) -> list[str]:
        return registered_for("Meta")

    def staging(self, call: Call, verdict: Verdict) -> Staging:
        return Staging("meta", setup=())

    def run(self, call: Call, context: Context) -> Outcome:
        if call.kernel is not None:
            raise Unsupported("a raw kernel has no shape inference")
        if call.invalid == "contents":
            raise Unsupported("the call is invalid for what its memory holds, and a meta tensor has none")
        try:
            outcome = perform(call, Move(call, torch.device("meta")), context)
        except Exception as error:
            if _NEEDS_VALUES.search(str(error)):
                raise Unsupported(f"it needs values: {describe(error)}") from error
            if not (call.declared_on("cpu") or isinstance(error, Rejected)):
                raise Unsupported(f"torch has no {call.op} for {call.dtype} on the CPU") from error
            raise
        if not any(x is not None and x.is_meta for x in outcome.inputs + outcome.outputs):
            raise Bypassed("neither its inputs nor its outputs were meta tensors")
        return replace(outcome, inferred=True)
