"""`kind = "export"`: any runtime that takes a `torch.export` program. Such a runtime only infers."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from farm import Backend, Bypassed, Call, Unsupported
from farm.authoring import BackendOptions, DeviceInfo, Fault, ReproTemplate, describe_error, leaves, map_leaves

from ..compilers import NON_INFERENCE_VARIANTS, Arguments, Graph, GraphBackend, NotConverted
from ..compilers.hooks import hook_expression, load_hook
from ..tensors import bits_differ, map_arguments
from ..torch_internals import (
    TREE_LEAVES_SOURCE,
    import_dynamo,
    list_composite_ops_once,
    register_python_kernels_quickly,
    tree_flatten,
)
from .cpu import processor_name

# Done on import, so that a fork server does it once.
import_dynamo()
list_composite_ops_once()
register_python_kernels_quickly()

#: For a runtime that takes and returns NumPy arrays.
NUMPY_TYPES = (
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64),
)
_MAX_ERROR_LENGTH = 400
_ATEN_OP = re.compile(r"aten(?:::|\.)(\w+)")
_ANY_STRIDES = (torch.preserve_format, torch.contiguous_format)
_SCRIPT = """\
def f(*inputs, eager=f):
    forward = lambda self, *inputs: tuple({leaves}(eager(*inputs)))
    program = torch.export.export(type("Model", (torch.nn.Module,), {{"forward": forward}})(), inputs)
{lines}
    return outputs[0] if torch.is_tensor(eager(*inputs)) else outputs
"""


@dataclass(frozen=True)
class Lowered:
    """A program that a runtime has loaded."""

    #: Takes the program's inputs, and returns its output or a sequence of them.
    run: Callable[..., Any]
    #: The outputs that the runtime does not compute, by position, each with the reason.
    idle: Mapping[int, str] = field(default_factory=dict)


class Export(GraphBackend):
    stage = "the runtime"
    layouts = ("contiguous",)
    keeps_views = False
    unsupported_variants = NON_INFERENCE_VARIANTS
    #: The dtypes of the tensors that it can take and return. None means all.
    tensor_types: Sequence[torch.dtype] | None = None

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(replace(options, device=None))
        # The tests of pytest that ask for a device would run eagerly, and not on this runtime.
        self.torch_device = None
        self._hook = load_hook("lower", options.hook) if options.hook else None

    def lower(self, program: ExportedProgram, inputs: tuple[Tensor, ...]) -> Lowered:
        """Converts a program for the runtime. Any error means that the runtime does not support it."""
        assert self._hook is not None
        return Lowered(self._hook(program, inputs, **self.options.options))

    def script(self) -> tuple[Sequence[str], str]:
        """A script's setup, and its lines that compute `outputs` from `program` and `inputs`."""
        options = f", **{dict(self.options.options)!r}" if self.options.options else ""
        lowered = f"{hook_expression(str(self.options.hook))}(program, inputs{options})"
        return (), f"outputs = {TREE_LEAVES_SOURCE}({lowered}(*inputs))"

    def conversions(self) -> list[Backend]:
        """The stages between the exported program and this one."""
        return []

    def partial_pipelines(self) -> list[Backend]:
        return [_ExportedProgram(BackendOptions()), *self.conversions()]

    def describe(self) -> DeviceInfo:
        return DeviceInfo(processor_name(), on_processor=True)

    def graph(self, calls: Sequence[Call]) -> Graph:
        return _ExportedGraph(calls, self)

    def require_supported(self, call: Call) -> None:
        super().require_supported(call)
        if call.program and call.program.driver:
            raise Unsupported("it needs more than one plain call of an exported program")
        formats = [x for x in leaves((call.args, call.kwargs)) if isinstance(x, torch.memory_format)]
        if call.traits.sets_strides or call.traits.reads_storage or not set(formats) <= set(_ANY_STRIDES):
            raise Unsupported("it is about strides, which an exported program does not keep")
        if not (tensors := list(call.tensors())):
            raise Bypassed("it has no input, so its program is a constant")
        self.require_tensor_types(tensors)
        copy = map_arguments(lambda x: x.clone() if isinstance(x, Tensor) else x, call)
        with contextlib.suppress(Exception):
            copy.function(*copy.args, **copy.kwargs)
        if any(map(bits_differ, tensors, copy.tensors())):
            raise Unsupported("it writes to an argument, which an inference runtime does not")

    def require_tensor_types(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.tensor_types is not None else ():
            if tensor.dtype not in (self.tensor_types or ()):
                raise Unsupported(f"the backend has no {str(tensor.dtype).removeprefix('torch.')}")

    def repro_template(self, call: Call, message: str) -> ReproTemplate:
        setup, lines = self.script()
        wrapping = _SCRIPT.format(
            leaves=TREE_LEAVES_SOURCE, lines="\n".join(f"    {line}" for line in lines.splitlines())
        )
        return ReproTemplate(setup=(*ReproTemplate().setup, *setup), wrapping=tuple(wrapping.splitlines()))


class _ExportedProgram(Export):
    stage = "torch.export"

    def lower(self, program: ExportedProgram, inputs: tuple[Tensor, ...]) -> Lowered:
        return Lowered(program.module())

    def script(self) -> tuple[Sequence[str], str]:
        return (), "outputs = program.module()(*inputs)"


class _ExportedGraph:
    """A module that takes the tensors of all the calls, and returns all their outputs as one flat tuple."""

    def __init__(self, calls: Sequence[Call], backend: Export) -> None:
        self._functions = [call.function for call in calls]
        self._backend = backend
        self._lowered: Lowered | None = None
        self.failed_to_build = False
        #: For each call: how its outputs are nested, and their positions in the tuple.
        self._outputs: list[tuple[Any, range]] = []

    def __call__(self, arguments: Sequence[Arguments]) -> Sequence[Any]:
        given = [x for x in leaves(arguments) if isinstance(x, Tensor)]
        # A tensor that is passed twice becomes two inputs.
        inputs = tuple(x.clone() for x in given)
        try:
            self._lowered = self._lowered or self._lower(self._export(arguments, inputs), inputs)
        finally:
            self.failed_to_build = self._lowered is None
        flat = list(leaves([self._lowered.run(*inputs)]))
        # The judge looks for writes to the arguments, and the runtime had only their copies.
        for argument, copy in [pair for pair in zip(given, inputs, strict=True) if bits_differ(*pair)]:
            argument.copy_(copy)
        if len(flat) != (count := self._outputs[-1][1].stop):
            raise Fault("shape", f"expected {count} outputs, got {len(flat)}")
        return [nesting.unflatten([flat[n] for n in positions]) for nesting, positions in self._outputs]

    def why_bypassed(self, position: int) -> str | None:
        assert self._lowered is not None
        reasons = [self._lowered.idle.get(n, "") for n in self._outputs[position][1]]
        return reasons[0] if all(reasons) else ""

    def _export(self, arguments: Sequence[Arguments], inputs: tuple[Tensor, ...]) -> ExportedProgram:
        def forward(module: torch.nn.Module, *tensors: Tensor) -> tuple[Tensor, ...]:
            given, flat = iter(tensors), list[Any]()
            self._outputs.clear()
            for function, each in zip(self._functions, arguments, strict=True):
                args, kwargs = map_leaves(lambda x: next(given) if isinstance(x, Tensor) else x, each)
                outputs, nesting = tree_flatten(function(*args, **kwargs))
                if not outputs or not all(isinstance(x, Tensor) and x.layout == torch.strided for x in outputs):
                    raise Unsupported("it returns something other than dense tensors")
                self._backend.require_tensor_types(outputs)
                self._outputs.append((nesting, range(len(flat), len(flat) + len(outputs))))
                flat += outputs
            return tuple(flat)

        try:
            return torch.export.export(type("Model", (torch.nn.Module,), {"forward": forward})(), inputs)
        except Unsupported:
            raise
        except Exception as error:
            raise Unsupported(f"torch.export cannot trace it: {describe_error(error)}") from error

    def _lower(self, program: ExportedProgram, inputs: tuple[Tensor, ...]) -> Lowered:
        ops = _ATEN_OP.findall(" ".join(str(node.target) for node in program.graph.nodes))
        try:
            return self._backend.lower(program, tuple(x.clone() for x in inputs))
        except (Unsupported, Bypassed):
            raise
        except Exception as error:
            refusal = Unsupported if isinstance(error, NotImplementedError) else NotConverted
            raise refusal(_why_not_converted(error, ops)) from error


def _why_not_converted(error: BaseException, ops: Sequence[str]) -> str:
    """Names the op that the error names, which a decomposition may have made, or else all of the program's."""
    while error.__cause__:
        error = error.__cause__
    what = ", ".join(f"aten::{op}" for op in _ATEN_OP.findall(str(error))[:1] or dict.fromkeys(ops)) or "it"
    return f"it cannot convert {what}: {type(error).__name__}: {' '.join(str(error).split())[:_MAX_ERROR_LENGTH]}"
