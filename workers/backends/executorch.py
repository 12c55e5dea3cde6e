"""`executorch`: ExecuTorch's edge dialect and runtime, with XNNPACK or another delegate."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from executorch import exir
from executorch.runtime import Runtime
from torch import Tensor
from torch.export import ExportedProgram

from farm import Backend, Call, Promise, Unsupported
from farm.authoring import BackendOptions, CallOutputs, Context, DeviceInfo, describe_error

from ..compilers import Graph
from ..compilers.hooks import hook_expression, load_hook, with_defaults
from .export import Export, Lowered

_XNNPACK = "executorch.backends.xnnpack.partition.xnnpack_partitioner:XnnpackPartitioner"
_SETUP = ("from executorch import exir", "from executorch.runtime import Runtime")
# The runtime's codes for "not supported", "not implemented" and "invalid argument". A kernel gives the last for a dtype
# or an option that it lacks.
_REFUSALS = ("0x10", "0x11", "0x12")


class ExecuTorch(Export):
    batches = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(replace(options, hook=None))
        name = with_defaults(options.options, partitioner="xnnpack")["partitioner"]
        self._target = {"xnnpack": _XNNPACK, "none": ""}.get(name.lower(), options.hook or name)
        self._partitioners = [load_hook("partitioner", self._target)] if self._target else []
        self._delegate = "XNNPACK" if self._target == _XNNPACK else self._target.rpartition(":")[2]
        self.stage = f"ExecuTorch's delegate {self._delegate}" if self._target else "ExecuTorch's portable kernels"

    def describe(self) -> DeviceInfo:
        versions = {"executorch": importlib.metadata.version("executorch")}
        return replace(super().describe(), driver=self._delegate or "portable kernels", versions=versions)

    def conversions(self) -> list[Backend]:
        portable = [ExecuTorch(BackendOptions(options={"partitioner": "none"}))] if self._target else []
        return [_EdgeProgram(BackendOptions()), *portable]

    def lower(self, program: ExportedProgram, inputs: tuple[Tensor, ...]) -> Lowered:
        edge = exir.to_edge_transform_and_lower(program, partitioner=[make() for make in self._partitioners])
        idle = self._idle_outputs(edge.exported_program())
        return Lowered(_Method(edge.to_executorch().buffer), idle)

    def run_graph(self, graph: Graph, calls: Sequence[Call], context: Context) -> list[CallOutputs]:
        # XNNPACK turns subnormals off on purpose while its kernels run.
        promise = Promise(flushes_subnormals=self._target == _XNNPACK)
        return [replace(outputs, promise=promise) for outputs in super().run_graph(graph, calls, context)]

    def _idle_outputs(self, program: ExportedProgram) -> dict[int, str]:
        """The outputs in which the delegate has no part. Without a delegate, those that no kernel computes."""
        given = {x for x in program.graph.nodes if x.name in program.graph_signature.user_inputs}
        computed = set[Any]()
        for node in program.graph.nodes:
            if given.intersection(node.all_input_nodes):
                given.add(node)
                is_work = "executorch_call_delegate" in str(node.target) or not self._target
                if is_work or computed.intersection(node.all_input_nodes):
                    computed.add(node)
        outputs = program.graph.output_node().args[0]
        left = f"it was not delegated to {self._delegate}" if self._target else "the program only passes an input on"
        return {
            n: left if x in given else "it was folded to a constant" for n, x in enumerate(outputs) if x not in computed
        }

    def script(self) -> tuple[Sequence[str], str]:
        partitioner = f"{hook_expression(self._target)}()" if self._target else ""
        return _SETUP, (
            f"edge = exir.to_edge_transform_and_lower(program, partitioner=[{partitioner}])\n"
            "loaded = Runtime.get().load_program(serialised := edge.to_executorch().buffer)\n"
            'outputs = loaded.load_method("forward").execute(inputs)'
        )


class _Method:
    def __init__(self, serialised: bytes) -> None:
        # The runtime's method points into its program, and does not keep it alive.
        self._serialised = serialised
        self._program = Runtime.get().load_program(serialised)
        self._method = self._program.load_method("forward")

    def __call__(self, *inputs: Tensor) -> Any:
        try:
            return self._method.execute(inputs)
        except RuntimeError as error:
            if str(error).rstrip().endswith(_REFUSALS):
                raise Unsupported(f"a kernel refuses it: {describe_error(error)}") from error
            raise


class _EdgeProgram(Export):
    """The program after ExecuTorch's decompositions and passes, on torch's own kernels."""

    stage = "ExecuTorch's conversion"

    def lower(self, program: ExportedProgram, inputs: tuple[Tensor, ...]) -> Lowered:
        return Lowered(exir.to_edge(program).exported_program().module())

    def script(self) -> tuple[Sequence[str], str]:
        return _SETUP[:1], "outputs = exir.to_edge(program).exported_program().module()(*inputs)"
