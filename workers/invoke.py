"""Makes a call on prepared arguments, and collects and compares its outputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm import Call
from farm.authoring import CallOutputs, Context, Fault, Rejected, describe_error
from farm.authoring.outputs import order_of, outputs_by_path
from farm.authoring.suite import leaves, map_leaves

from .tensors import as_tensors, bits_differ
from .torch_internals import storage_identity

_PATHS_SHOWN = 12
_NUMBERS = frozenset((int, float, bool, type(None)))
_REJECTIONS = (RuntimeError, ValueError, LookupError, TypeError, AssertionError, ArithmeticError, AttributeError)


class WrongStructure(Fault):
    """The outputs are nested differently from the reference's."""

    def __init__(self, message: str) -> None:
        super().__init__("shape", message)


def invoke(call: Call, prepare: Callable[[Any], Any], around: Context) -> CallOutputs:
    """Makes the call on prepared arguments, inside the context `around()`. Numbers stay as they are."""
    inputs: list[Tensor] = []
    args = _prepare_all(call.args, prepare, inputs)
    kwargs = dict(zip(call.kwargs, _prepare_all(call.kwargs.values(), prepare, inputs), strict=True))
    if call.backward:
        cotangents = map_leaves(prepare, call.backward.cotangents)
        wanted = [inputs[n].requires_grad_() for n in call.backward.inputs]
        with around():
            gradients = _gradients(call.function(*args, **kwargs), call.backward.paths, wanted, cotangents)
        return CallOutputs(as_tensors(gradients), [x.detach() for x in inputs])
    if call.out is not None:
        kwargs["out"] = map_leaves(prepare, call.out)
    with around():
        try:
            returned = call.function(*args, **kwargs)
        except Exception as error:
            if call.invalid and isinstance(error, _REJECTIONS) and not isinstance(error, NotImplementedError):
                raise Rejected(describe_error(error)) from error
            raise
    if call.invalid and returned is NotImplemented:
        raise Rejected("it returned NotImplemented")
    if call.out is None and not call.in_place:
        outputs = {"": returned} if type(returned) is Tensor else outputs_by_path(returned)
        result = CallOutputs(as_tensors(list(outputs.values())), inputs, tuple(outputs))
        return _of_program(result) if call.program else result
    targets = as_tensors(args[0] if call.in_place else kwargs["out"])
    return CallOutputs(targets, inputs, reused=frozenset(n for n, x in enumerate(inputs) if x is targets[0]))


def _of_program(result: CallOutputs) -> CallOutputs:
    """Notes which tensors share memory, before they leave their device."""
    tensors = [*result.inputs, *result.outputs]
    storages = [storage_identity(x) if x is not None else None for x in tensors]
    return replace(result, inputs=[x.detach() for x in result.inputs], sharing=tuple(map(storages.index, storages)))


def _prepare_all(items: Iterable[Any], prepare: Callable[[Any], Any], tensors: list[Tensor]) -> list[Any]:
    """A faster `map_leaves` that skips numbers, and appends each tensor that it makes to `tensors`."""
    made = []
    for item in items:
        if (kind := type(item)) in (list, tuple):
            item = kind(_prepare_all(item, prepare, tensors))
        elif kind not in _NUMBERS:
            item = map_leaves(prepare, item)
            tensors += [item] if type(item) is Tensor else (x for x in leaves([item]) if isinstance(x, Tensor))
        made.append(item)
    return made


def _gradients(
    returned: Any, paths: Sequence[str], inputs: list[Tensor], cotangents: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    outputs = outputs_by_path(returned)
    pairs = zip(in_order(list(outputs.values()), list(outputs), paths), cotangents, strict=True)
    ends = [(output, given) for output, given in pairs if given is not None and output.requires_grad]
    return torch.autograd.grad([x for x, _ in ends], inputs, [x for _, x in ends], materialize_grads=True)


def in_order(outputs: list[Any], paths: Sequence[str], wanted: Sequence[str]) -> list[Any]:
    """The outputs that lie at `paths`, in the order of the `wanted` paths."""
    if paths == wanted or not (paths and wanted):
        return outputs
    if (order := order_of(paths, wanted)) is None:
        expected, got = (", ".join(f"result{path}" for path in each[:_PATHS_SHOWN]) for each in (wanted, paths))
        raise WrongStructure(f"expected {len(wanted)} outputs: {expected}; got {len(paths)}: {got}")
    return [outputs[n] for n in order]


def aligned(result: CallOutputs, model: CallOutputs) -> CallOutputs:
    """`result` with its outputs in the order of `model`. Raises WrongStructure if they are nested differently."""
    if result.paths == model.paths:
        return result
    return replace(result, outputs=in_order(result.outputs, result.paths, model.paths), paths=model.paths)


def outputs_differ(one: CallOutputs, other: CallOutputs) -> bool:
    try:
        one = aligned(one, other)
    except WrongStructure:
        return True
    ours, theirs = ([x for x in (*each.outputs, *each.inputs) if x is not None] for each in (one, other))
    return len(ours) != len(theirs) or any(map(bits_differ, ours, theirs))
