"""`meta`: shape and dtype inference. It computes nothing, and is held against real execution on the CPU."""

from __future__ import annotations

import re
from dataclasses import replace

import torch

from farm import Call, Unsupported
from farm.model import Verdict

from ..dispatch import registered_for
from ..outcome import Bypassed, CallOutputs, Context, Rejected, describe_error, invoke
from ..tensors import DeviceMover
from .base import Backend, DeviceInfo, ReproTemplate

_NEEDS_VALUES = re.compile(r"on meta tensors|out of meta tensor|data.dependent|without output_size", re.IGNORECASE)


class Meta(Backend):
    def describe(self) -> DeviceInfo:
        return DeviceInfo("meta", on_processor=True)

    def registered(self) -> list[str]:
        return registered_for("Meta")

    def staging(self, call: Call, verdict: Verdict) -> ReproTemplate:
        return ReproTemplate("meta", setup=())

    def run(self, call: Call, context: Context) -> CallOutputs:
        if call.kernel is not None:
            raise Unsupported("a raw kernel has no shape inference")
        if call.invalid == "contents":
            raise Unsupported("the call is invalid for what its memory holds, and a meta tensor has none")
        try:
            outcome = invoke(call, DeviceMover(call, torch.device("meta")), context)
        except Exception as error:
            if _NEEDS_VALUES.search(str(error)):
                raise Unsupported(f"it needs values: {describe_error(error)}") from error
            if not (call.declared_on("cpu") or isinstance(error, Rejected)):
                raise Unsupported(f"torch has no {call.op} for {call.dtype} on the CPU") from error
            raise
        if not any(x is not None and x.is_meta for x in outcome.inputs + outcome.outputs):
            raise Bypassed("neither its inputs nor its outputs were meta tensors")
        return replace(outcome, inferred=True)
