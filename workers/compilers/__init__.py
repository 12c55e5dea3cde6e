"""What the backends that compile or export a call have in common: graphs, batches of calls, and stages."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, Protocol

import torch
from torch import Tensor

from farm import Backend, Bypassed, Call, Unsupported
from farm.authoring import BackendOptions, CallOutputs, Context, Fault, map_leaves
from farm.model.case import NON_INFERENCE_VARIANTS as NON_INFERENCE_VARIANTS

from ..backends.cpu import Cpu
from ..backends.torch_device import TorchDevice

#: The positional and the keyword arguments of one call.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
# A compiler keeps most of the objects that it makes, so Python's usual 700 wastes up to a tenth of its time.
_OBJECTS_PER_COLLECTION = 200_000


class NotConverted(Unsupported):
    """A converter raised an error of its own. It may lack the op, or it may be broken."""


class Graph(Protocol):
    """Several calls that share no tensor, as one program. It is built when it is first run."""

    #: Whether building it raised. An error of a graph that was built may depend on the values.
    failed_to_build: bool

    def __call__(self, arguments: Sequence[Arguments]) -> Sequence[Any]:
        """What each call returns."""

    def why_bypassed(self, position: int) -> str | None:
        """Why the backend did not do this call's work. It is empty if it did, and None if the graph cannot tell."""


class GraphBackend(TorchDevice):
    """Builds a graph for each form of a call, and runs it on every case of that form."""

    default_device = "cpu"
    eager = False

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self._last: tuple[object, Graph | Exception] | None = None

    def graph(self, calls: Sequence[Call]) -> Graph:
        raise NotImplementedError

    def partial_pipelines(self) -> list[Backend]:
        """The stages between eager torch and this one, in order."""
        raise NotImplementedError

    @cached_property
    def _stages(self) -> list[Backend]:
        plain = BackendOptions(self.options.device, self.options.device_index)
        eager = Cpu(plain) if self.device.type == "cpu" else TorchDevice(plain)
        eager.stage = "eager torch"
        return [eager, *self.partial_pipelines()]

    def draft(self) -> Backend:
        """A variant that builds faster and has most of the same faults. It only guides shrinking."""
        return self

    def earlier_stages(self) -> Sequence[Backend]:
        return self._stages

    def registered_ops(self) -> list[str]:
        return []

    def require_supported(self, call: Call) -> None:
        """Raises Unsupported or Bypassed for a call that is not worth building."""
        if call.kernel is not None:
            raise Unsupported("it compiles torch operators, and not raw kernels")

    def form_of(self, call: Call) -> object:
        """Calls of the same form differ only in the values of their tensors."""
        arguments = map_leaves(_without_values, (call.args, dict(call.kwargs), call.out))
        return call.function, arguments, call.backward and call.backward.inputs

    def run(self, call: Call, context: Context) -> CallOutputs:
        self.require_supported(call)
        # Cases of one form come one after another.
        if self._last is None or self._last[0] != self.form_of(call):
            self._last = self.form_of(call), self.graph([call])
        form, graph = self._last
        if isinstance(graph, Exception):
            raise graph
        try:
            (outputs,) = self.run_graph(graph, [call], context)
        except (Unsupported, Bypassed, Fault) as error:
            if graph.failed_to_build:
                self._last = form, error
            raise
        return replace(outputs, bypassed=graph.why_bypassed(0) or "")

    def prepare_alone(self, calls: Iterable[Call], context: Context) -> None:
        """Gets one call of each form that a batch leaves to `run`, in case they can share some of their work."""

    def run_batch(self, calls: Sequence[Call], context: Context) -> Iterator[tuple[int, CallOutputs]]:
        forms, self._last = self._forms(calls), None
        self.prepare_alone((calls[form[0]] for form in forms if _needs_own_graph(calls[form[0]])), context)
        yield from self._run_forms(calls, [form for form in forms if not _needs_own_graph(calls[form[0]])], context)

    def prepare_reruns(self, calls: Sequence[Call], context: Context) -> None:
        """Gets the calls that a batch has not settled. Each is about to run alone."""
        firsts = (calls[form[0]] for form in self._forms(calls))
        self.prepare_alone((call for call in firsts if not _needs_own_graph(call)), context)

    def _forms(self, calls: Sequence[Call]) -> list[list[int]]:
        """For each form that is worth building, the positions of its calls."""
        wanted = [position for position, call in enumerate(calls) if self._is_worth_building(call)]
        return [list(positions) for _, positions in groupby(wanted, lambda position: self.form_of(calls[position]))]

    def _is_worth_building(self, call: Call) -> bool:
        if call.invalid or call.custom:
            return False
        try:
            self.require_supported(call)
        except (Unsupported, Bypassed):
            return False
        return True

    def _run_forms(
        self, calls: Sequence[Call], forms: Sequence[list[int]], context: Context
    ) -> Iterator[tuple[int, CallOutputs]]:
        """If the graph fails, it is tried without the call that could not be traced, or else in two parts."""
        while len(forms) > 1:
            tracing = _Tracing()
            try:
                graph = self.graph([tracing.watched(n, calls[form[0]]) for n, form in enumerate(forms)])
                done = self._run_turns(graph, calls, forms, context)
            except Exception:  # noqa: BLE001  (whichever call is the cause meets the error again alone)
                if tracing.position is not None:
                    # The calls before it go last, so that they are not traced again for each later error.
                    forms = [*forms[tracing.position + 1 :], *forms[: tracing.position]]
                    continue
                for part in _halves(forms, lambda form: calls[form[0]].op):
                    yield from self._run_forms(calls, part, context)
                return
            yield from done.items()
            return

    def _run_turns(
        self, graph: Graph, calls: Sequence[Call], forms: Sequence[list[int]], context: Context
    ) -> dict[int, CallOutputs]:
        """Each turn runs one case of every form."""
        done: dict[int, CallOutputs] = {}
        for turn in range(max(map(len, forms))):
            positions = [form[turn % len(form)] for form in forms]
            for n, outputs in enumerate(self.run_graph(graph, [calls[x] for x in positions], context)):
                if (why := graph.why_bypassed(n)) is not None:
                    # A form with few cases repeats them to fill the graph. Alone, only the first answer counts.
                    done.setdefault(positions[n], replace(outputs, bypassed=why))
        return done

    def run_graph(self, graph: Graph, calls: Sequence[Call], context: Context) -> list[CallOutputs]:
        """Runs the calls, each on private copies of its inputs.

        `run_call` takes one call. So the function of each call only keeps its arguments and starts the next call.
        The last one runs the graph on them all, and each function then returns its own part.
        """
        arguments: list[Arguments] = []
        returned: list[Any] = []
        outputs: list[CallOutputs] = []

        def start(position: int) -> None:
            def function(*args: Any, **kwargs: Any) -> Any:
                arguments.append((args, kwargs))
                if len(arguments) < len(calls):
                    start(position + 1)
                else:
                    returned.extend(graph(arguments))
                return returned[position]

            around = contextlib.nullcontext if position else context
            outputs.insert(0, TorchDevice.run(self, replace(calls[position], function=function), around))

        with _rare_collections():
            start(0)
        return outputs


class _Tracing:
    """Which call of a batch is being traced. After an error, that is the call that raised it, if any did."""

    def __init__(self) -> None:
        self.position: int | None = None

    def watched(self, position: int, call: Call) -> Call:
        traced = call.function

        # Dynamo runs such a function while it traces, and leaves it out of the graph.
        @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
        def note(inside: bool) -> bool:
            self.position = position if inside else None
            return inside

        def function(*args: Any, **kwargs: Any) -> Any:
            note(True)
            returned = traced(*args, **kwargs)
            note(False)
            return returned

        return replace(call, function=function)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _needs_own_graph(call: Call) -> bool:
    """A joint graph has one backward pass and static sizes, and is called once.

    A random operator is run many times. A call that OpInfo does not declare may raise, which would end the graph.
    """
    is_driven = call.program and call.program.driver
    return bool(call.backward or is_driven or call.traits.support or not call.declared_on("cpu"))


def _without_values(leaf: Any) -> object:
    if isinstance(leaf, Tensor) and leaf.layout == torch.strided:
        return leaf.dtype, leaf.shape, leaf.stride(), leaf.storage_offset()
    return object() if isinstance(leaf, Tensor) else repr(leaf)


def _halves(forms: Sequence[list[int]], op_of: Callable[[list[int]], str]) -> list[Sequence[list[int]]]:
    """Splits forms between two operators. Those of one operator mostly fail together, so they are not split."""
    edges = [n for n in range(1, len(forms)) if op_of(forms[n]) != op_of(forms[n - 1])]
    middle = min(edges, key=lambda edge: abs(2 * edge - len(forms)), default=None)
    return [] if middle is None else [forms[:middle], forms[middle:]]
