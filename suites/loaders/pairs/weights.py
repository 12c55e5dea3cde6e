"""Decides which weights a candidate shares with its reference, and which of them can be drawn anew.

A weight of all ones hides its own omission, so new values are better. But code may hold a copy of a weight, such as a
transposed or a packed one, and the copy would go stale. So a weight that may have a copy keeps its values.
"""

import contextlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .attributes import Snapshot, arrays_of, held_by
from .modules import state_of

# Folding a new norm layer into a weight changes it by about the layer's epsilon, or by a rounding to 16 bits.
_FOLDED_TOLERANCE = 2**-6


@dataclass(frozen=True)
class Sharing:
    """How a candidate's state corresponds to its reference's. All keys are the reference's names."""

    #: The candidate's name for each of the reference's tensors that it has too.
    names: Mapping[str, str]
    #: The tensors that are drawn anew.
    redrawn: frozenset[str]
    #: Those that would be drawn anew, if no code held them in another form.
    kept: tuple[str, ...] = ()
    #: Those that the candidate holds only in another form. It cannot give their gradients.
    unmatched: tuple[str, ...] = ()
    #: Those for which the reference gets the candidate's values, because the candidate has copied them.
    adopted: tuple[str, ...] = ()


def redrawn(name: str, tensor: Tensor, seed: int) -> Tensor:
    """Other values of about the same size. Much larger weights would saturate an activation, and hide its input.

    They are the same in every case, so that a copy which a module makes in its first call stays right.
    """
    rng = np.random.default_rng(zlib.crc32(f"{name} {seed}".encode()))
    shares = torch.as_tensor(rng.random(tuple(tensor.shape)) * 2 - 1)
    if (tensor == 1).all():
        # A variance must stay positive. A scale may change its sign, and must not come near zero.
        signs = torch.as_tensor(rng.integers(2, size=tuple(tensor.shape)) * 2 - 1)
        return ((1 + shares / 2) * (signs if isinstance(tensor, nn.Parameter) else 1)).to(tensor.dtype)
    return (shares * (tensor.detach().abs().max().item() or 1)).to(tensor.dtype)


def match_state(reference: nn.Module, candidate: nn.Module) -> Sharing:
    ours, theirs = state_of(reference), state_of(candidate)
    names = _match_names(ours, theirs)
    matched = {id(x) for x in (*ours.values(), *(theirs[other] for other in names.values()))}
    # A mask or a table of indices that both have under one name is no weight.
    tables = dict(reference.named_buffers())
    matched |= {id(y) for name, x in candidate.named_buffers() if name in tables for y in (x, tables[name])}
    others = [x for x in arrays_of(reference, candidate) if id(x) not in matched]
    left = [*(x for name, x in ours.items() if name not in names), *others]
    differs = sum(map(_is_neutral, _floats(left))) < len(left)
    neutral = _neutral_without_copies(ours, others)
    wanted = [name for name, x in ours.items() if _is_weight(x)]
    drawn = {name for name in wanted if name in neutral or not (differs or _is_neutral(ours[name]))}
    adopted = (
        name
        for name, other in names.items()
        if name in wanted and name not in drawn and _is_copied(theirs[other], ours[name], others)
    )
    return Sharing(
        names,
        frozenset(drawn),
        tuple(name for name in wanted if name not in drawn),
        tuple(name for name in ours if differs and name not in names),
        tuple(adopted),
    )


def _match_names(reference: Mapping[str, Tensor], candidate: Mapping[str, Tensor]) -> dict[str, str]:
    """Pairs tensors by name, then by their values, then by the last part of the name, and last in order."""
    ours, theirs = ({name: x.detach().cpu().squeeze() for name, x in each.items()} for each in (reference, candidate))
    names: dict[str, str] = {}

    def fits(name: str, other: str) -> bool:
        a, b = ours[name], theirs[other]
        if (a.shape, a.dtype) != (b.shape, b.dtype) or other in names.values():
            return False
        return a.dim() != 2 or torch.equal(a, b) or not torch.equal(a.T, b)

    def equal(name: str, other: str) -> bool:
        return torch.equal(ours[name], theirs[other])

    def ends_alike(name: str, other: str) -> bool:
        return other.endswith(name.rpartition(".")[2])

    rules: list[Callable[[str, str], bool]] = [
        lambda name, other: name == other,
        lambda name, other: equal(name, other) and not _is_neutral(ours[name]),
        lambda name, other: equal(name, other) and ends_alike(name, other),
        equal,
        lambda name, other: not _is_neutral(ours[name]) and ends_alike(name, other),
        lambda name, other: not _is_neutral(ours[name]) and not _is_neutral(theirs[other]),
    ]
    for rule in rules:
        for name in [x for x in ours if x not in names]:
            if found := next((other for other in theirs if fits(name, other) and rule(name, other)), None):
                names[name] = found
    return names


class ClosedOverWeights:
    """The reference's weights where one side is a function. No argument can replace them, so they change in place."""

    def __init__(self, reference: Any, candidate: Any) -> None:
        self._code = reference, candidate
        self._weights = state_of(reference) if isinstance(reference, nn.Module) else _weights_of_function(reference)
        # A view of a weight follows it.
        memory = {x.untyped_storage().data_ptr() for x in self._weights.values()}
        held = arrays_of(*self._code) if any(map(_is_neutral, self._weights.values())) else []
        others = [x for x in _floats(held) if x.untyped_storage().data_ptr() not in memory]
        neutral = _neutral_without_copies(self._weights, others)
        self.redrawn = tuple(name for name in neutral if not self._weights[name].is_inference())
        self.kept = tuple(name for name, x in self._weights.items() if name not in self.redrawn and _is_weight(x))

    @contextlib.contextmanager
    def redrawing(self, seed: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for code in self._code if self.redrawn else ():
                stack.enter_context(Snapshot(code).restoring())
            for name in self.redrawn:
                # A write through `data` does not spoil a backward pass that the caller has yet to run.
                data = self._weights[name].data
                stack.callback(data.copy_, data.clone())
                data.copy_(redrawn(name, self._weights[name], seed))
            yield


def _weights_of_function(function: Any) -> dict[str, Tensor]:
    """A plain tensor of ones may be a constant of the formula, so only parameters and modules' buffers count."""
    held = held_by(function)
    names = {id(x): name for module in held[::-1] for name, x in state_of(module).items()}
    found = (x for x in held if id(x) in names or (type(x) is nn.Parameter and x.is_floating_point() and x.numel()))
    weights: dict[str, Tensor] = {}
    for n, tensor in enumerate(found):
        name = names.get(id(tensor), "parameter")
        weights[f"{name} {n + 1}" if name in weights else name] = tensor
    return weights


def _neutral_without_copies(weights: Mapping[str, Tensor], others: Sequence[Any]) -> list[str]:
    """The weights of all ones or all zeros that none of the other arrays seems to be made from."""
    arrays = _floats(others)
    if any(_is_folded(x, y) for x in arrays for y in weights.values() if not _is_neutral(y)):
        return []
    constant = {x.numel() for x in arrays if (x == x.flatten()[0]).all()}
    return [name for name, x in weights.items() if _is_neutral(x) and x.numel() not in constant]


def _is_folded(array: Tensor, weight: Tensor) -> bool:
    """Whether the array is almost the weight, as when a new norm layer has been multiplied into it."""
    if array.numel() != weight.numel() or _is_permutation(array, weight):
        return False
    return torch.allclose(_sorted(array).double(), _sorted(weight).double(), rtol=_FOLDED_TOLERANCE)


def _is_copied(own: Tensor, reference: Tensor, others: Sequence[Any]) -> bool:
    if _is_neutral(own) or torch.equal(own.detach().cpu().flatten(), reference.detach().cpu().flatten()):
        return False
    return any(_is_permutation(x, own) for x in _floats(others))


def _is_permutation(array: Tensor, weight: Tensor) -> bool:
    return array.numel() == weight.numel() and torch.equal(_sorted(array), _sorted(weight.to(array.dtype)))


def _sorted(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten().cpu().sort().values


def _floats(arrays: Sequence[Any]) -> list[Tensor]:
    """Those whose values can be compared with a weight's."""
    floats = (np.float16, np.float32, np.float64)
    tensors = (torch.from_numpy(x.copy()) if isinstance(x, np.ndarray) and x.dtype in floats else x for x in arrays)
    plain = (x for x in tensors if type(x) in (Tensor, nn.Parameter) and not (x.is_meta or x.is_sparse))
    return [x.to_dense() for x in plain if x.is_floating_point() and x.itemsize > 1]


def _is_weight(tensor: Tensor) -> bool:
    """Other buffers are masks or tables, and are never drawn anew."""
    return isinstance(tensor, nn.Parameter) or _is_neutral(tensor)


def _is_neutral(tensor: Tensor) -> bool:
    """Whether it is all ones or all zeros, so that leaving it out would change nothing."""
    return bool((tensor == 1).all() or (tensor == 0).all())
