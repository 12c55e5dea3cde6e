"""`meta`: shape and dtype inference. It computes nothing, and is compared with real execution on the CPU."""

import re

from farm import Backend, Call, Unsupported
from farm.authoring import CallOutputs, Context, DeviceInfo, ReproTemplate, describe_error, run_call

from ..torch_internals import ops_with_kernel

_NEEDS_VALUES = re.compile(r"on meta tensors|out of meta tensor|data.dependent|without output_size", re.IGNORECASE)


class Meta(Backend):
    torch_device = "meta"

    def describe(self) -> DeviceInfo:
        return DeviceInfo("meta", on_processor=True)

    def registered_ops(self) -> list[str]:
        return ops_with_kernel("Meta")

    def repro_template(self, call: Call, message: str) -> ReproTemplate:
        return ReproTemplate("meta", setup=())

    def run(self, call: Call, context: Context) -> CallOutputs:
        if call.kernel is not None:
            raise Unsupported("a raw kernel has no shape inference")
        if call.invalid == "contents":
            raise Unsupported("the call is invalid for what its memory holds, and a meta tensor has none")
        if call.program and call.program.autocast:
            raise Unsupported("autocast does not apply to meta tensors")
        try:
            return run_call(call, context, "meta", eager=False)
        except Exception as error:
            original = error.__cause__ or error if isinstance(error, Unsupported) else error
            if _NEEDS_VALUES.search(str(original)):
                raise Unsupported(f"it needs values: {describe_error(original)}") from error
            raise
