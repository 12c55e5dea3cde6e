"""The edits that make a program smaller. An edit is a name in `_EDITS` and that function's arguments."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .graph import Argument, Graph, Step, rename
from .sizes import follow_sizes, resized
from .trial import Rejected, try_call

Edit = tuple[Any, ...]
_MOST_STAND_IN_OPERANDS = 3
# Most failures need three or four steps, so half of a short program hardly ever fails.
_FEWEST_HALVED_STEPS = 7
# Such as `x0[1:, ::2]` in an assignment to it. A subscript that names a tensor gives a copy, and is left out.
_SLICED_TARGET = re.compile(r"^\w+\[[^xv\]]*\]")
_STAND_IN = re.compile(r"\w+((\[.*\])?\.neg_\(\)| = -\w+| = [xv]\d+ \+ [xv]\d+| \+= [xv]\d+)")


@dataclass(frozen=True)
class Instance:
    """A program with the values of its buffers."""

    graph: Graph
    buffers: dict[str, Tensor]

    def with_graph(self, **changes: Any) -> "Instance":
        return replace(self, graph=replace(self.graph, **changes))

    def features(self) -> tuple[str, ...]:
        """What it uses besides its ops."""
        graph = self.graph
        uses = {
            # After a later call, sizes become symbolic anyway.
            "symbolic sizes": graph.symbolic and len(graph.calls) == 1,
            "a number as argument": not all(x.is_buffer for x in graph.calls[0].values()),
            "autocast": graph.autocast,
            "a backward pass": graph.differentiated,
            "aliased inputs": any(map(graph.aliases, graph.calls)),
            f"a later call{self._later_change()}": len(graph.calls) > 1,
        }
        return tuple(feature for feature, used in uses.items() if used)

    def _later_change(self) -> str:
        if any(map(self.graph.aliases, self.graph.calls)):
            return ""
        calls = [[self.buffers[x.source] for x in call.values() if x.is_buffer] for call in self.graph.calls]
        for name, read in (("sizes", Tensor.size), ("strides", Tensor.stride)):
            if len({tuple(map(read, tensors)) for tensors in calls}) > 1:
                return f" with other {name}"
        return ""


def simplifications(instance: Instance, wrong: int | None) -> Iterator[Edit]:
    """Each edit costs a compilation to try, so those that remove most come first."""
    graph = instance.graph
    calls, outputs = range(len(graph.calls)), graph.outputs
    is_output = wrong is not None and wrong < len(calls) * len(outputs)
    position = wrong // len(outputs) if wrong is not None and is_output else len(calls) - 1
    if sum(map(bool, (len(calls) > 1, graph.differentiated, graph.symbolic, graph.autocast))) > 1:
        yield ("plainest", position)
    if len(calls) > 1:
        yield ("only_call", position)
        yield ("symbolic_call", position)
        yield ("same_tensors", position)
    if len(outputs) > 1:
        suspects = [outputs[wrong % len(outputs)]] if wrong is not None and is_output else outputs[::-1]
        yield from (("returning", name) for name in suspects)
    yield from (("without", x) for x in ("differentiated", "symbolic", "autocast") if getattr(graph, x))
    if len(graph.steps) >= _FEWEST_HALVED_STEPS:
        yield ("ending_at", graph.steps[len(graph.steps) // 2].text)
        yield ("starting_at", graph.steps[len(graph.steps) // 2].text)
    if len(graph.steps) > 1:
        yield ("ending_at", graph.steps[-1].text)
        for step in graph.steps[::-1] if len(outputs) > 1 else graph.steps:
            yield ("as_input", step.results) if step.results else ("dropping", step.text)
        for step in (step for step in graph.steps[::-1] if len(step.results) == 1):
            yield from (("bypassing", step.results[0], name) for name in step.operands[:2] if name[0] != "s")
    yield from (("not_returning", name) for name in outputs if len(outputs) > 1)
    yield from (("without_call", n) for n in calls if len(calls) > 2)
    if any(map(graph.aliases, graph.calls)):
        yield ("unaliased",)
    yield from (("constant", name) for name, x in graph.calls[0].items() if not x.is_buffer)
    yield from (("undifferentiated", name) for name in graph.differentiated if len(graph.differentiated) > 1)
    for step in graph.steps:
        yield from (("replacing", step.text, *astuple(stand_in)) for stand_in in _stand_ins(step))


def _stand_ins(step: Step) -> Iterator[Step]:
    """Plain steps to put in its place. Programs that fail for one cause then end with the same ops."""
    tensors = [name for name in step.operands if name[0] != "s"]
    if len(step.results) > 1 or not tensors or (step.op in ("neg", "neg_") and _STAND_IN.fullmatch(step.text)):
        return
    result = "".join(step.results)
    if result:
        yield from (Step("neg", f"{result} = -{name}", "exact") for name in tensors[:_MOST_STAND_IN_OPERANDS])
    else:
        places = [step.target, *_SLICED_TARGET.findall(step.text)]
        yield from (Step("neg_", f"{place}.neg_()", "exact") for place in places)
    for other in tensors[1:_MOST_STAND_IN_OPERANDS] if not _STAND_IN.fullmatch(step.text) else ():
        text = f"{result} = {tensors[0]} + {other}" if result else f"{step.target} += {other}"
        yield Step("add" if result else "add_", text, "once")


def stand_in_ops(graph: Graph) -> tuple[str, ...]:
    """The operators that only steps like those of `_stand_ins` use."""
    others = {step.op.removesuffix("_") for step in graph.steps if not _STAND_IN.fullmatch(step.text)}
    return tuple(op for op in ("neg", "add") if op not in others)


def resizings(instance: Instance) -> Iterator[Edit]:
    for position, call in enumerate(instance.graph.calls):
        shapes = (
            instance.buffers[x.source].shape if x.shape is None else x.shape for x in call.values() if x.is_buffer
        )
        for size in sorted({size for shape in shapes for size in shape}, reverse=True):
            power = 1 << (size - 1).bit_length() - 1 if size > 1 else 0
            for smaller in dict.fromkeys([2, 3, size // 2, power + 1, size * 3 // 4, size - 1, 1]):
                if 0 < smaller < size:
                    yield ("resized", size, smaller, None)
                    yield from [("resized", size, smaller, position)] if len(instance.graph.calls) > 1 else ()


def apply_edit(instance: Instance, edit: Edit) -> Instance:
    """Raises Rejected if the edit changes nothing or cannot be made."""
    changed = _pruned(_EDITS[edit[0]](instance, *edit[1:]))
    shapes = [[x.shape for x in each.buffers.values()] for each in (instance, changed)]
    if (
        not changed.graph.steps
        or not changed.graph.buffers
        or (changed.graph == instance.graph and shapes[0] == shapes[1])
    ):
        raise Rejected("the edit changes nothing, or leaves nothing")
    return changed


def _pruned(instance: Instance) -> Instance:
    """Removes the steps that neither an output nor an input depends on, and then the unused parameters."""
    graph = instance.graph
    memory = try_call(graph, instance.buffers, 0, len(graph.steps)).memory
    needed, kept = {*graph.outputs, *graph.parameters}, list[Step]()
    for step in graph.steps[::-1]:
        is_seen = step.target and memory[step.target] in map(memory.get, needed)
        if is_seen or needed.intersection(step.results):
            needed.update(step.operands)
            kept.insert(0, step)
    graph = replace(graph, steps=tuple(kept)).without_unused_parameters()
    return Instance(graph, {name: instance.buffers[name] for name in graph.buffers})


def _position(graph: Graph, text: str) -> int:
    return next(n for n, step in enumerate(graph.steps) if step.text == text)


def _plainest(instance: Instance, position: int) -> Instance:
    return instance.with_graph(
        calls=(instance.graph.calls[position],), differentiated=(), symbolic=False, autocast=None
    )


def _same_tensors(instance: Instance, position: int) -> Instance:
    """Every call gets the tensors of one, so that only their numbers differ."""
    graph = instance.graph
    tensors = {name: x for name, x in graph.calls[position].items() if x.is_buffer}
    trial = try_call(graph, instance.buffers, position, len(graph.steps))
    # A trial checks each call by itself, so no call may see what another did to its tensors.
    if graph.differentiated or any(trial.memory[x] in tensors for step in graph.steps for x in trial.written_by(step)):
        raise Rejected("a call changes its tensors")
    return instance.with_graph(calls=tuple({**call, **tensors} for call in graph.calls))


def _ending_at(instance: Instance, text: str) -> Instance:
    """Drops a step and those after it, and returns what they read."""
    graph, end = instance.graph, _position(instance.graph, text)
    read = {*graph.outputs, *(name for step in graph.steps[end:] for name in step.operands)}
    outputs = [name for step in graph.steps[:end] for name in step.results if name in read]
    if not end:
        raise Rejected("nothing is left")
    return instance.with_graph(steps=graph.steps[:end], outputs=tuple(outputs or graph.steps[end - 1].operands[:1]))


def _starting_at(instance: Instance, text: str) -> Instance:
    """Drops the steps before this one, and passes in the values that they had computed."""
    start = _position(instance.graph, text)
    names = [name for step in instance.graph.steps[:start] for name in step.results]
    return _with_inputs(instance, names, start, instance.graph.steps[start:])


def _as_input(instance: Instance, names: Sequence[str]) -> Instance:
    graph = instance.graph
    (position,) = (n for n, step in enumerate(graph.steps) if step.results == tuple(names))
    return _with_inputs(instance, names, position + 1, (*graph.steps[:position], *graph.steps[position + 1 :]))


def _with_inputs(instance: Instance, names: Sequence[str], after: int, steps: Sequence[Step]) -> Instance:
    """Turns computed values into parameters. They get the values that they had after so many steps, without gaps."""
    graph, buffers = instance.graph, dict(instance.buffers)
    # No other name has the number of a value.
    parameters = {name: f"x{name[1:]}" for name in names}
    calls, differentiated = [dict(call) for call in graph.calls], dict.fromkeys(graph.differentiated)
    for position, call in enumerate(calls):
        trial = try_call(graph, instance.buffers, position, after)
        for name, parameter in parameters.items():
            source = f"x{1 + max(int(x[1:]) for x in buffers)}"
            buffers[source], call[parameter] = trial.values[name].detach().clone(), Argument(source)
            differentiated |= {parameter: None} if trial.values[name].requires_grad else {}
    renamed = tuple(replace(step, text=rename(step.text, parameters)) for step in steps)
    outputs = tuple(name for name in graph.outputs if name not in parameters) or _last_results(renamed)
    return Instance(
        replace(graph, steps=renamed, outputs=outputs, calls=tuple(calls), differentiated=tuple(differentiated)),
        buffers,
    )


def _last_results(steps: Sequence[Step]) -> tuple[str, ...]:
    return steps[-1].results or steps[-1].operands[:1] if steps else ()


def _with_step_as(instance: Instance, text: str, *steps: Step) -> Instance:
    """Replaces one step by any number. Of several equal writes it takes the first."""
    before, position = instance.graph.steps, _position(instance.graph, text)
    return instance.with_graph(steps=(*before[:position], *steps, *before[position + 1 :]))


def _bypassing(instance: Instance, result: str, operand: str) -> Instance:
    graph, names = instance.graph, {result: operand}
    steps = tuple(replace(step, text=rename(step.text, names)) for step in graph.steps if step.results != (result,))
    return instance.with_graph(steps=steps, outputs=tuple(dict.fromkeys(names.get(x, x) for x in graph.outputs)))


def _unaliased(instance: Instance) -> Instance:
    buffers, calls = dict(instance.buffers), []
    for position, call in enumerate(instance.graph.calls):
        trial, separate = try_call(instance.graph, instance.buffers, position, 0), dict(call)
        for name in (name for name, x in call.items() if x.is_buffer and instance.graph.aliases(call)):
            source = f"x{1 + max(int(x[1:]) for x in buffers)}"
            buffers[source], separate[name] = trial.values[name].detach().clone(), Argument(source)
        calls.append(separate)
    return Instance(replace(instance.graph, calls=tuple(calls)), buffers)


def _constant(instance: Instance, name: str) -> Instance:
    number = instance.graph.calls[-1][name].source
    text = f"({number})" if number.startswith("-") else number
    return instance.with_graph(steps=tuple(replace(x, text=rename(x.text, {name: text})) for x in instance.graph.steps))


def _resized(instance: Instance, size: int, smaller: int, only: int | None) -> Instance:
    graph, buffers, calls = instance.graph, dict(instance.buffers), list(instance.graph.calls)
    for position in range(len(calls)) if only is None else [only]:
        trial = try_call(graph, instance.buffers, position, len(graph.steps))
        sizes = follow_sizes(graph.steps, trial, {size: smaller})
        call = {name: _resized_window(x, sizes) for name, x in calls[position].items()}
        for source in {x.source for x in call.values() if x.is_buffer}:
            ends = [x.offset + math.prod(x.shape) for x in call.values() if x.source == source and x.shape is not None]
            shape = (max(ends),) if ends else resized(buffers[source].shape, sizes)
            buffers[source] = _cut(buffers[source], shape)
        calls[position] = call
    return Instance(replace(graph, calls=tuple(calls)), buffers)


def _resized_window(argument: Argument, sizes: dict[int, int]) -> Argument:
    if argument.shape is None:
        return argument
    return Argument(argument.source, resized(argument.shape, sizes), min(argument.offset, 1))


def _cut(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The first elements along each dimension, with the dimensions in the same order in memory."""
    view = tensor[tuple(map(slice, shape))]
    is_dense = tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes()
    return torch.empty_like(view).copy_(view) if is_dense else view


_EDITS: dict[str, Callable[..., Instance]] = {
    "plainest": _plainest,
    "only_call": lambda x, n: x.with_graph(calls=(x.graph.calls[n],)),
    "symbolic_call": lambda x, n: x.with_graph(calls=(x.graph.calls[n],), symbolic=True),
    "same_tensors": _same_tensors,
    "replacing": lambda x, text, *stand_in: _with_step_as(x, text, Step(*stand_in)),
    "without_call": lambda x, n: x.with_graph(calls=x.graph.calls[:n] + x.graph.calls[n + 1 :]),
    "without": lambda x, field: x.with_graph(**{field: Graph.__dataclass_fields__[field].default}),
    "returning": lambda x, name: x.with_graph(outputs=(name,)),
    "not_returning": lambda x, name: x.with_graph(outputs=tuple(y for y in x.graph.outputs if y != name)),
    "undifferentiated": lambda x, name: x.with_graph(
        differentiated=tuple(y for y in x.graph.differentiated if y != name)
    ),
    "dropping": _with_step_as,
    "ending_at": _ending_at,
    "starting_at": _starting_at,
    "as_input": _as_input,
    "bypassing": _bypassing,
    "unaliased": _unaliased,
    "constant": _constant,
    "resized": _resized,
}
