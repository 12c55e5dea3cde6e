"""A dispatch mode that adds seeded rounding noise, to show how far a right answer may move."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table

from farm.authoring.suite import leaves, map_leaves

from ..dispatch import PassThroughMode, body_key
from .aten_facts import Role, facts_of
from .formats import Array, Format, format_of, is_inexact, representable
from .limits import MOVEMENTS

_POOLED = 1 << 20
_LARGEST_STEP = 1 << 21


@dataclass
class RoundingModel:
    """How one call may legitimately round."""

    #: The format in which it may keep what one op passes to the next.
    storage: Format
    #: The relative size of the rounding inside one op.
    epsilon: float
    #: Whether to also follow each op into torch's own formula for it, where terms may cancel.
    formulas: bool = False
    #: Whether the whole call is pointwise, whatever its ops' tags say.
    pointwise: bool = False
    #: Whether a run without a seed really rounds each intermediate to the format that holds it.
    rounds: bool = False
    #: For each op in turn: how many terms it sums for an output, and how many of those are equal.
    reductions: list[tuple[int, int]] = field(default_factory=list)


class NoiseMode(PassThroughMode):
    """Perturbs what each ATen op reads and writes.

    An operand moves by the model's epsilon, and by more before a long reduction. If the storage format
    cannot hold it, then it is an intermediate or a scalar that may have been rounded to that format, and
    it also moves by half that format's epsilon.

    The first run of a model has no seed. It adds no noise, and measures the reductions.
    """

    def __init__(self, model: RoundingModel, seed: int | None) -> None:
        super().__init__()
        self._model = model
        self._generator = None if seed is None else random.Random(seed)
        self._reductions = iter(model.reductions)
        self._rounding = _Rounding()
        self.followed_a_formula = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (facts := facts_of(func)).exact:
            return func(*args, **kwargs)
        if facts.step:
            return self._with_moved_operands(func, args, kwargs, 0.0)
        operands = [x for x in leaves(args) if isinstance(x, Tensor) and x.layout == torch.strided]
        if facts.pointwise and not facts.mutable and not any(is_inexact(x.dtype) for x in operands):
            returned = func(*args, **kwargs)
            if not _is_perturbable(returned):
                return returned
            args = map_leaves(lambda x: x.double() if isinstance(x, Tensor) else x, args)
        if self._generator is None:
            if self._model.rounds:
                return self._rounding.follow(func, args, self._with_moved_operands(func, args, kwargs, 0.0))
            returned = self._apply(func, args, kwargs)
            reduction = (1, 0) if facts.pointwise else _reduction(operands, returned, facts.window(args))
            self._model.reductions.append(reduction)
            return returned
        terms, equal = next(self._reductions, (1, 0))
        epsilon, growth = self._model.epsilon, _growth(terms, equal)
        amount = epsilon * (1 + math.sqrt(terms - 1) / 4)
        try:
            returned = self._with_moved_operands(func, args, kwargs, amount, epsilon / 2 * growth)
        except RuntimeError:
            # Some operands are flags that the op checks. Its output still rounds.
            returned = self._apply(func, args, kwargs)
        for position, output in enumerate(filter(_is_perturbable, leaves([returned]) if operands else ())):
            # A further output of zeros and ones is a mask for the backward pass.
            if position and ((output == 0) | (output == 1)).all():
                continue
            output.mul_(self.factors(output, max(epsilon / 2 * growth, self.library_error(func, args))))
        return returned

    def library_error(self, func: Any, args: Any) -> float:
        """The relative noise that gives a math function the ULP that kernel languages allow it."""
        # A whole power is a few products.
        if not (limit := facts_of(func).ulp_limit) or any(type(x) in (int, float) and x % 1 == 0 for x in args[1:]):
            return 0.0
        return limit * min(self._model.storage.eps, format_of(torch.float32).eps) / MOVEMENTS

    def _apply(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not (self._model.formulas and facts_of(func).has_formula):
            return func(*args, **kwargs)
        self.followed_a_formula = True
        if func not in decomposition_table:
            with self:
                return func._op_dk(body_key(func), *args, **kwargs)
        # A pointwise formula may be written as one op for each step, each rounding to the storage format.
        stored = self._model.storage.eps / 2 if self._model.pointwise or facts_of(func).pointwise else 0
        with _Formula(self, max(self._model.epsilon, stored)):
            returned = decomposition_table[func](*args, **kwargs)
        if returned is NotImplemented:
            return func(*args, **kwargs)
        return map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, returned)

    def _with_moved_operands(self, func: Any, args: Any, kwargs: Any, amount: float, summed: float = 0.0) -> Any:
        """Operands move by `amount`. Running statistics are outputs too, and once updated they move by `summed`."""
        given: list[tuple[Tensor, Tensor, Tensor]] = []

        def move(role: Role, value: Any) -> Any:
            if role == "setting" or value is None or type(value) in (int, bool):
                return value
            if role == "written":
                return map_leaves(lambda x: x.copy_(self._moved(amount, x)) if _is_perturbable(x) else x, value)
            moved = map_leaves(partial(self._moved, amount), value)
            if role == "statistic" and _is_perturbable(value):
                given.append((value, moved, moved.clone()))
            return moved

        roles = facts_of(func).roles
        args = list(map(move, roles.values(), args))
        returned = self._apply(func, args, {key: move(roles[key], x) for key, x in kwargs.items()})
        for original, moved, before in given:
            if not torch.equal(moved, before):
                original.copy_(moved * self.factors(moved, summed))
        return returned

    def _moved(self, amount: float, leaf: Any) -> Any:
        if isinstance(leaf, (float, complex)):
            number = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else torch.complex128)
            return self._moved(0.0, number).item()
        if not _is_perturbable(leaf):
            return leaf
        storage = self._model.storage
        if self._model.rounds:
            return self._rounding.rounded(leaf, storage)
        if leaf.is_conj() or leaf.is_neg():
            leaf = leaf.resolve_conj().resolve_neg()
        if leaf.dtype == torch.float64 and not leaf._is_zerotensor():
            return self._moved_float64(amount, leaf)
        if (held := representable(leaf, storage)).all() and not leaf.is_complex():
            return self.factors(leaf, amount).mul_(leaf) if amount else leaf
        size = leaf.abs().nan_to_num(0, 0, 0)
        # The gap between numbers stops shrinking below the smallest normal one.
        step = size * amount + ~held * size.clamp(min=storage.tiny) * (storage.eps / 2)
        return torch.where(step > 0, leaf + self.draw(leaf) * step, leaf)

    def _moved_float64(self, amount: float, leaf: Tensor) -> Tensor:
        """The same for nearly every operand, by NumPy, whose calls cost a third of torch's."""
        storage, values = self._model.storage, leaf.numpy(force=True)
        if not np.count_nonzero(unheld := _unheld(leaf, storage)):
            return self.factors(leaf, amount).mul_(leaf) if amount else leaf
        size = np.abs(values)
        step = np.maximum(size, storage.tiny)
        step *= unheld
        step *= storage.eps / 2
        step += size * amount
        noise = self._numbers(values.shape) * step
        return torch.from_numpy(np.where((step > 0) & (size < math.inf), values + noise, values))

    def nudged(self, least: float, tensor: Tensor) -> Tensor:
        """Moved by the model's epsilon, of its own size or of `least`."""
        size = tensor.double().abs().nan_to_num(0, 0, 0).clamp(min=least)
        return tensor + size * self.draw(size) * self._model.epsilon

    def stepped(self, func: Any, args: Any, result: Any) -> Any:
        """The result of one step inside a formula, which has float32's range at least."""
        if not self._model.rounds or self._model.storage.dtype == torch.float64:
            return result
        self._rounding.follow(func, args, result)
        eps = self._model.storage.eps if self._model.pointwise else None
        return map_leaves(lambda x: self._rounding.rounded(x, format_of(torch.float32), eps), result)

    def draw(self, like: Tensor) -> Tensor:
        """Uniform numbers between -1 and 1, or zeros in a run without a seed. Nothing may write to them."""
        return _as(like.dtype, self._numbers(like.shape, like.is_complex()))

    def factors(self, like: Tensor, amount: float) -> Tensor:
        """Numbers that are within `amount` of 1."""
        numbers = self._numbers(like.shape, like.is_complex()) * amount
        numbers += 1
        return _as(like.dtype, numbers)

    def _numbers(self, shape: Sequence[int], pairs: bool = False) -> Array:
        count = math.prod(shape) * (1 + pairs)
        if self._generator is None:
            numbers = np.zeros(count)
        elif count > _POOLED // 2:
            numbers = np.concatenate([self._pooled(_POOLED // 2) for _ in range(0, count, _POOLED // 2)])[:count]
        else:
            numbers = self._pooled(count)
        return (numbers.view(np.complex128) if pairs else numbers).reshape(shape)

    def _pooled(self, count: int) -> Array:
        assert self._generator is not None
        # Complex numbers must be aligned.
        start = int(self._generator.random() * (_POOLED - count)) // 8 * 8
        return _pool()[start : start + count]


class FormulasOfIntermediates(NoiseMode):
    """Rounds for real, and follows an op into its formula only if it takes what an earlier op has computed.

    In layer_norm(x @ w) the products may be too large for float32 to hold their squares, and then no answer is wrong.
    An op must cope with the call's own inputs, so layer_norm(x) has no such excuse.
    """

    def __init__(self, model: RoundingModel) -> None:
        super().__init__(replace(model, rounds=True), None)
        # By the address of their memory, which views share. Holding them keeps the address from being used again.
        self._computed: dict[int, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._model.formulas = takes_computed = any(address in self._computed for address in _by_address(args))
        returned = super().__torch_dispatch__(func, types, args, kwargs)
        if takes_computed or not facts_of(func).exact:
            self._computed |= _by_address([returned])
        return returned


def _by_address(tree: Any) -> dict[int, Tensor]:
    tensors = (x for x in leaves(tree) if _is_perturbable(x) and not x._is_zerotensor())
    return {x.untyped_storage().data_ptr(): x for x in tensors}


class _Rounding:
    """Rounds intermediates, except for exponentials and all that follows from them.

    A product may overflow in any order. An exponential that does so is what stable formulas avoid.
    """

    def __init__(self) -> None:
        self._exempt: dict[int, Any] = {}

    def follow(self, func: Any, args: Any, returned: Any) -> Any:
        if facts_of(func).exponential or any(id(x) in self._exempt for x in leaves(args)):
            self._exempt |= {id(x): x for x in leaves([returned])}
        return returned

    def rounded(self, leaf: Any, format: Format, eps: float | None = None) -> Any:
        if not _is_perturbable(leaf) or id(leaf) in self._exempt:
            return leaf
        if leaf.is_complex():
            return torch.complex(*(self.rounded(part, format, eps) for part in (leaf.real, leaf.imag)))
        if eps:
            fraction, exponent = np.frexp(leaf.resolve_neg().numpy(force=True))
            leaf = torch.from_numpy(np.asarray(np.ldexp(np.rint(fraction * 2 / eps) * eps / 2, exponent)))
        return leaf.to(format.dtype).to(leaf.dtype)


class _Formula(PassThroughMode):
    """Rounds each step of a decomposition. A result that float32 holds, such as an index, stays exact."""

    def __init__(self, noise: NoiseMode, epsilon: float) -> None:
        super().__init__()
        self._noise = noise
        self._epsilon = epsilon

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        facts = facts_of(func)
        shapes = {x.shape for x in args if isinstance(x, Tensor)} if facts.pointwise else ()
        if len(shapes) > 1 and math.prod(np.broadcast_shapes(*shapes)) > _LARGEST_STEP:
            raise MemoryError("the formula is quadratic, as that of cumsum is, and no kernel works that way")
        result = func(*args, **(kwargs or {}))
        if facts.view or facts.mutable:
            return result
        growth = _growth(*_reduction([x for x in leaves(args) if _is_perturbable(x)], result)) if facts.sums else 1
        result = map_leaves(partial(self._rounded, growth), result)
        if facts.saturates and _is_perturbable(result):
            # float64 rounds too, and in 1 + erf(-9) that is all of the reference.
            result = result * self._noise.factors(result, 2 * format_of(torch.float64).eps)
        if (error := self._noise.library_error(func, args)) and _is_perturbable(result):
            # A library may also miss an answer that float32 holds, such as tanh(-20) = -1.
            result = result * self._noise.factors(result, error)
        return self._noise.stepped(func, args, result)

    def _rounded(self, growth: float, result: Any) -> Any:
        if not _is_perturbable(result):
            return result
        single = format_of(torch.float32)
        if result.dtype != torch.float64 or result._is_zerotensor():
            inexact = ~representable(result, single)
        elif np.count_nonzero(unheld := _unheld(result, single)):
            inexact = torch.from_numpy(unheld)
        else:
            return result
        return torch.where(inexact, result * self._noise.factors(result, self._epsilon * growth), result)


def _unheld(tensor: Tensor, format: Format) -> Array:
    """Which float64 elements the format does not hold exactly."""
    values = tensor.numpy(force=True)
    if format.dtype == torch.float32:
        narrowed = values.astype(np.float32)
    else:
        narrowed = tensor.to(dtype=format.dtype).double().numpy(force=True)
    unheld = np.asarray(narrowed != values)
    return np.asarray(unheld & (values == values)) if np.count_nonzero(unheld) else unheld


def _as(dtype: torch.dtype, numbers: Array) -> Tensor:
    tensor = torch.from_numpy(np.asarray(numbers))
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


@cache
def _pool() -> Array:
    """Slicing these costs nothing, where drawing new ones would cost more than most ops."""
    return np.random.default_rng(0).uniform(-1, 1, _POOLED)


def _growth(terms: int, equal: int) -> float:
    """Rounding errors of a sum add up like a random walk, except that equal terms round the same way."""
    return math.sqrt(terms) + equal / 4


def _is_perturbable(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and is_inexact(leaf.dtype) and leaf.layout == torch.strided


def _reduction(operands: list[Tensor], returned: Any, window: int = 1) -> tuple[int, int]:
    """Estimates from sizes how many terms an op sums for each output, and counts the equal ones."""
    if not operands:
        return 1, 0
    smallest = min((x.numel() for x in leaves([returned]) if isinstance(x, Tensor) and x.numel()), default=1)
    *_, second, first = [0, *sorted(x.numel() for x in operands)]
    # An M x K matrix times a K x N one sums sqrt(MK * KN / MN) terms.
    shrinkage = max(first / smallest, math.sqrt(first * second / smallest))
    # Windows overlap, and a dimension that grows does not shorten the sum along one that shrinks.
    for x, y in product(operands, (y for y in leaves([returned]) if isinstance(y, Tensor))):
        if x.dim() == y.dim() and y.numel():
            shrinkage = max(shrinkage, math.prod(max(a / b, 1) for a, b in zip(x.shape, y.shape, strict=True)))
    longest = max((size for x in operands for size in x.shape), default=1)
    # A scan or a softmax keeps its size, and still sums along a dimension.
    terms = max(window, 1, round(shrinkage if first > smallest else max(shrinkage, longest)))
    # Indices may send a whole dimension to one place.
    terms = max(terms, longest) if any(x.dtype == torch.int64 and x.numel() > smallest for x in operands) else terms
    largest = max(operands, key=lambda x: (x.numel(), is_inexact(x.dtype)))
    if not is_inexact(largest.dtype) or not first:
        return terms, 0
    # Only a value that fills much of a large tensor matters, and a sample finds that.
    sizes = np.abs(largest.resolve_conj().resolve_neg().flatten()[:: (step := first // 4096 * 2 + 1)].numpy())
    # Beside a large sum, terms that share their first bits round alike too.
    fraction, exponent = np.frexp(sizes[sizes > 0])
    commonest = np.unique(np.ldexp(np.rint(fraction * 2048), exponent), return_counts=True)[1].max(initial=1)
    return terms, min(terms - 1, (int(commonest) - 1) * step)
