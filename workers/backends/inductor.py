"""`inductor`: the `compile` backend for torch's own compiler, which can tell what a generated kernel computed."""

import contextlib
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from farm import Backend, Call
from farm.authoring import (
    BackendOptions,
    CallOutputs,
    Context,
    DeviceAbsent,
    DeviceInfo,
    ReproTemplate,
    describe_error,
    leaves,
    map_leaves,
)

from ..compilers import Arguments, Graph
from ..compilers.cpp_kernels import CppKernel, KernelQueue, NotBuilt
from ..compilers.hooks import choose, require_accepted
from ..compilers.inductor_proof import Step, why_bypassed, why_bypassed_in_batch
from ..torch_internals import FREEZING_SOURCE
from .compile import INTERNALS, TRACED_AHEAD, Compile, CompiledGraph

_FROZEN_SCRIPT = f"""\
def f(x, *weights, compiled=f):
    weights = [torch.nn.Parameter(weight, requires_grad=False) for weight in weights]
    with torch.no_grad(), {FREEZING_SOURCE}:
        return compiled(x, *weights)
"""
# Scalar kernels need a small header and none of torch's libraries, so they build in half the time.
_DRAFT_OPTIONS = {"cpp.simdlen": 1, "aot_inductor.link_libtorch": False}


def create(options: BackendOptions) -> Backend:
    """The backend for a table of the kind `compile`."""
    return Inductor(options) if str(options.hook).lower() == "inductor" else Compile(options)


def _by_full_name(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `cpp.simdlen = 256` as a table in a table, and Inductor takes it as one name."""
    known = INTERNALS.inductor_options()
    for name, value in options.items():
        if isinstance(value, dict) and prefix + name not in known:
            yield from _by_full_name(value, f"{prefix}{name}.")
        else:
            yield choose("option", prefix + name, known), value


class _InductorGraph(CompiledGraph):
    def __init__(self, calls: Sequence[Call], **settings: Any) -> None:
        super().__init__(calls, "inductor", **settings)
        self._is_batch = len(calls) > 1
        self.steps: list[Step] = []
        #: If it is traced ahead of its run: the kernels that it has queued.
        self.queued: list[CppKernel] | None = None

    def why_bypassed(self, position: int) -> str | None:
        return why_bypassed_in_batch(self.steps, position) if self._is_batch else why_bypassed(self.steps)


class _FrozenGraph(_InductorGraph):
    """Freezing makes a model's parameters constants. So every tensor but the first is passed as a parameter."""

    def __call__(self, arguments: Sequence[Arguments]) -> Sequence[Any]:
        tensors = [x for x in leaves(arguments) if isinstance(x, Tensor)]
        frozen = {id(x): torch.nn.Parameter(x, requires_grad=False) for x in tensors if x is not tensors[0]}
        with torch.no_grad(), INTERNALS.freezing():
            return super().__call__(map_leaves(lambda x: frozen.get(id(x), x), arguments))


class Inductor(Compile):
    def __init__(self, options: BackendOptions) -> None:
        options = replace(options, hook="inductor", options=dict(_by_full_name(options.options)))
        super().__init__(options)
        self.stage = "Inductor"
        self._freezes = bool(options.options.get("freezing"))
        self.batches = not self._freezes
        # A view of a constant is folded into a new constant.
        self.keeps_views = not self._freezes
        self._kernels = KernelQueue(INTERNALS)
        require_accepted(lambda: torch.compile(abs, **self.settings))
        if self.device.type == "cpu":
            try:
                self._cpp_compiler = INTERNALS.cpp_compiler()
            except RuntimeError as error:
                raise DeviceAbsent(describe_error(error)) from error

    def describe(self) -> DeviceInfo:
        if self.device.type != "cpu":
            return super().describe()
        version = subprocess.check_output([self._cpp_compiler, "--version"], text=True).partition("\n")[0]
        return replace(super().describe(), driver=version)

    def registered_ops(self) -> list[str]:
        return [op.name().removeprefix("aten::") for op in INTERNALS.lowered_ops() if op.namespace == "aten"]

    def earlier_compilers(self) -> Sequence[str]:
        return [*super().earlier_compilers(), "aot_eager_decomp_partition"]

    @cached_property
    def _draft(self) -> Backend:
        known = {name: x for name, x in _DRAFT_OPTIONS.items() if name in INTERNALS.inductor_options()}
        return Inductor(replace(self.options, options={**self.options.options, **known}))

    def draft(self) -> Backend:
        # torch.compile takes a mode or options, and not both.
        return self._draft if self.device.type == "cpu" and not self.options.mode else self

    def _is_frozen(self, call: Call) -> bool:
        infers = not (call.backward or (call.program and (call.program.writes or call.program.driver)))
        return self._freezes and infers and call.out is None

    def form_of(self, call: Call) -> object:
        # A frozen graph holds the values of its parameters, so no other call can use it.
        return object() if self._is_frozen(call) else super().form_of(call)

    def _key(self, call: Call) -> object:
        """The same for a case each time that its inputs are made. A program then gets a new function."""
        if program := call.program:
            return self, program.source, program.driver, program.dynamic, self.form_of(replace(call, function=id))
        return self, self.form_of(call)

    def graph(self, calls: Sequence[Call]) -> _InductorGraph:
        keys = [key for key, _ in TRACED_AHEAD]
        if len(calls) == 1 and (key := self._key(calls[0])) in keys:
            _, graph = TRACED_AHEAD.pop(keys.index(key))
            assert isinstance(graph, _InductorGraph)
            # If a kernel does not compile, a new graph meets that error inside Inductor, as a user's would.
            with contextlib.suppress(RuntimeError, ImportError):
                self._kernels.build(graph.queued or [])
                return graph
        return (_FrozenGraph if self._is_frozen(calls[0]) else _InductorGraph)(calls, **self.settings)

    def run_graph(self, graph: Graph, calls: Sequence[Call], context: Context) -> list[CallOutputs]:
        assert isinstance(graph, _InductorGraph)
        with (
            INTERNALS.watching_schedule(lambda *facts: graph.steps.append(Step(*facts))),
            INTERNALS.loading_kernels_with(self._kernels.add, self._kernels.build_needed),
        ):
            return super().run_graph(graph, calls, context)

    def run_batch(self, calls: Sequence[Call], context: Context) -> Iterator[tuple[int, CallOutputs]]:
        TRACED_AHEAD.clear()
        return super().run_batch(calls, context)

    def prepare_alone(self, calls: Iterable[Call], context: Context) -> None:
        """Compiles each up to its first kernel, so that one run of the C++ compiler builds them all."""
        for call in calls if self.device.type == "cpu" else ():
            graph = self.graph([call])
            graph.queued = []
            with contextlib.suppress(Exception), self._kernels.only_queueing(graph.queued):
                # This setting changes what torch's caches keep and find, so no later call may run under it.
                has_gradient = call.backward or (call.program and call.program.gradients)
                early = INTERNALS.compiling_backward_early() if has_gradient else contextlib.nullcontext()
                with early, contextlib.suppress(NotBuilt):
                    self.run_graph(graph, [call], context)
                # After a later call, the first could be served by another graph than a user's would be.
                if graph.times_called == 1:
                    TRACED_AHEAD.append((self._key(call), graph))

    def repro_template(self, call: Call, message: str) -> ReproTemplate:
        template = super().repro_template(call, message)
        frozen = _FROZEN_SCRIPT.splitlines() if self._is_frozen(call) and any(True for _ in call.tensors()) else []
        return replace(template, wrapping=(*template.wrapping, *frozen))
