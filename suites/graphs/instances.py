"""Turns a program with its inputs into a call that the farm can run, judge and shrink."""

import linecache
import re
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from farm import Call, Traits, Unjudgeable
from farm.authoring import Program

from . import shrink
from .dependence import finer_results
from .graph import AUTOCAST_DTYPE, Graph
from .shrink import Edit, Instance
from .trial import Rejected, Trial, dtype_name, try_call

_INDEXED_WRITE = re.compile("index_put|index_copy|put|scatter")


def call_of(op: str, dtype: str, instance: Instance, is_checked: bool = True) -> Call:
    """Raises Rejected unless the program has one well-conditioned answer for these inputs.

    The programs of release 0.1.0 are not checked. They get no trials, so less is known about them.
    """
    graph, buffers = instance.graph, instance.buffers
    trials = [try_call(graph, buffers, n) for n in range(len(graph.calls))] if is_checked else []
    outputs = [(trial, name) for trial in trials for name in graph.outputs]
    tensors = [*buffers.values(), *(trial.values[name] for trial in trials for name in trial.memory)]
    dtypes = {x.dtype for x in tensors if x.is_floating_point()}
    written, precision = _written_buffers(graph, trials), _precision(graph, dtypes)
    gradients = len(graph.differentiated) * len(graph.calls)
    function, drive = compile_program(graph.source()), _compile_driver(graph)

    def current(call: Call) -> Instance:
        return Instance(graph, dict(zip(graph.buffers, call.args, strict=True)))

    def edited(call: Call, edit: Edit) -> Call:
        try:
            return call_of(op, dtype, shrink.apply_edit(current(call), edit) if edit else current(call))
        except Rejected as error:
            raise Unjudgeable(str(error)) from error

    program = Program(
        source=graph.source(),
        function=function,
        driver=graph.driver(),
        drive=drive,
        dynamic=graph.symbolic or (None if len(graph.calls) > 1 else False),
        writes=not is_checked or bool(written),
        written=written,
        stand_ins=shrink.stand_in_ops(graph),
        features=instance.features(),
        dtypes=frozenset(map(dtype_name, dtypes)),
        precision=precision,
        finer=finer_results(graph, trials, precision),
        autocast=bool(graph.autocast),
        gradients=frozenset(range(len(outputs), len(outputs) + gradients)),
        sharing=tuple(n for n, (trial, name) in enumerate(outputs) if trial.has_defined_memory(name)),
        edits=lambda call, wrong: list(shrink.simplifications(current(call), wrong)),
        resizings=lambda call: list(shrink.resizings(current(call))),
        edited=edited,
    )
    return Call(
        # A backend that chooses a kernel by the name must not take this for the operator.
        f"program.{op}",
        dtype,
        partial(drive, function) if drive else function,
        tuple(buffers[name] for name in graph.buffers),
        traits=Traits(
            "moves" if _only_moves(graph, trials) and len(dtypes) < 2 else "formula", fixed=_indices(instance)
        ),
        # Autocast chooses other dtypes on other devices.
        devices=("cpu",) if graph.autocast else None,
        program=program,
    )


@lru_cache(maxsize=16)
def compile_program(source: str) -> Callable[..., Any]:
    """Runs source that defines one function, and returns it. Tracebacks and torch.compile can read its lines."""
    name = f"<program {zlib.crc32(source.encode()):08x}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace: dict[str, Any] = {"torch": torch}
    exec(compile(source, name, "exec"), namespace)
    function: Callable[..., Any] = namespace.popitem()[1]
    return function


def _compile_driver(graph: Graph) -> Callable[..., Any] | None:
    names = ", ".join(f"x{n}" for n in range(len(graph.buffers)))
    body = "".join(f"    {line}\n" for line in graph.driver())
    return compile_program(f"def drive(f, {names}):\n{body}    return result\n") if body else None


def _written_buffers(graph: Graph, trials: Sequence[Trial]) -> frozenset[int]:
    owners = (
        (graph.calls[n], trial.memory[name])
        for n, trial in enumerate(trials)
        for step in graph.steps
        for name in trial.written_by(step)
    )
    return frozenset(graph.buffers.index(call[owner].source) for call, owner in owners if owner in call)


def _precision(graph: Graph, dtypes: set[torch.dtype]) -> str:
    narrowest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
    return AUTOCAST_DTYPE if graph.autocast else dtype_name(narrowest)


def _indices(instance: Instance) -> tuple[int, ...]:
    """The buffers that may say where to write. Other values could name an element twice, and either write may win."""
    writes_by_index = any(_INDEXED_WRITE.match(step.op) for step in instance.graph.steps)
    dtypes = (instance.buffers[name].dtype for name in instance.graph.buffers)
    return tuple(n for n, dtype in enumerate(dtypes) if writes_by_index and dtype == torch.int64)


def _only_moves(graph: Graph, trials: Sequence[Trial]) -> bool:
    computes = graph.differentiated or graph.autocast or any(trial.updated for trial in trials)
    return all(step.rounding == "moves" for step in graph.steps) and not computes
