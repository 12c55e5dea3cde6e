"""A dispatch mode that adds seeded rounding noise, to show how far a right answer may move."""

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

from farm.authoring import leaves, map_leaves

from ..dispatch import custom_op_key
from ..torch_internals import PassThroughMode, call_kernel, decomposition_table, is_zero_tensor
from .aten_facts import Role, facts_of
from .formats import Array, Format, format_of, is_inexact, is_representable
from .limits import MOVEMENT_FACTOR

# Noise is sliced from one pool of random numbers, because drawing new ones would cost more than most ops.
_POOL_SIZE = 1 << 20
# A decomposition that broadcasts to more elements than this is quadratic, and is abandoned.
_MAX_STEP_ELEMENTS = 1 << 21
# Equal terms are counted in a sample of about this many, and are equal if they agree in this many leading bits.
_SAMPLED_TERMS, _LEADING_BITS = 2048, 11


@dataclass
class RoundingModel:
    """The ways in which a right implementation of one call may round."""

    #: The format in which one op's result may be stored for the next.
    storage: Format
    #: The relative size of the rounding inside one op.
    epsilon: float
    #: Whether to run each op as torch's decomposition of it (its formula), in which terms may cancel.
    formulas: bool = False
    #: Whether the whole call is pointwise, whatever its ops' tags say.
    pointwise: bool = False
    #: Whether a run without a seed really rounds each intermediate to the format that holds it.
    rounds: bool = False
    #: For each op in turn: how many terms it sums for an output, and how many of those are equal.
    reductions: list[tuple[int, int]] = field(default_factory=list)


class NoiseMode(PassThroughMode):
    """Perturbs what each ATen op reads and writes.

    Each operand moves by the model's epsilon, and by more before a long sum. An operand that the storage format cannot
    hold exactly is an intermediate or a scalar. It may have been rounded to that format, so it also moves by half that
    format's epsilon. A model's first run has no seed: it adds no noise, and only measures the sums.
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
            return self._call_perturbed(func, args, kwargs, 0.0)
        operands = [x for x in leaves(args) if isinstance(x, Tensor) and x.layout == torch.strided]
        # Autograd infers shapes on meta tensors when a gradient is known to be zero.
        if any(x.is_meta for x in operands):
            return func(*args, **kwargs)
        if facts.pointwise and not facts.mutable and not any(is_inexact(x.dtype) for x in operands):
            returned = func(*args, **kwargs)
            if not _is_perturbable(returned):
                return returned
            args = map_leaves(lambda x: x.double() if isinstance(x, Tensor) else x, args)
        if self._generator is None:
            if self._model.rounds:
                return self._rounding.follow(func, args, self._call_perturbed(func, args, kwargs, 0.0))
            returned = self._apply(func, args, kwargs)
            reduction = (1, 0) if facts.pointwise else _sum_length(operands, returned, facts.window(args))
            self._model.reductions.append(reduction)
            return returned
        terms, equal = next(self._reductions, (1, 0))
        epsilon, growth = self._model.epsilon, _error_growth(terms, equal)
        amount = epsilon * (1 + math.sqrt(terms - 1) / 4)
        try:
            returned = self._call_perturbed(func, args, kwargs, amount, epsilon / 2 * growth)
        except RuntimeError:
            # Some operands are flags that the op validates. Then only its output gets noise.
            returned = self._apply(func, args, kwargs)
        for position, output in enumerate(filter(_is_perturbable, leaves([returned]) if operands else ())):
            # A further output of zeros and ones is a mask for the backward pass.
            if position and ((output == 0) | (output == 1)).all():
                continue
            output.mul_(self.factors(output, max(epsilon / 2 * growth, self.library_error(func, args))))
        return returned

    def library_error(self, func: Any, args: Any) -> float:
        """The relative noise that gives a math function the ULP that kernel languages allow it."""
        # An integer power is only a few multiplications.
        if not (limit := facts_of(func).ulp_limit) or any(type(x) in (int, float) and x % 1 == 0 for x in args[1:]):
            return 0.0
        return limit * min(self._model.storage.eps, format_of(torch.float32).eps) / MOVEMENT_FACTOR

    def _apply(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not (self._model.formulas and facts_of(func).has_formula):
            return func(*args, **kwargs)
        self.followed_a_formula = True
        if func not in decomposition_table and (key := custom_op_key(func)):
            with self:
                return call_kernel(func, key, args, kwargs)
        # A pointwise formula may be written as one op for each step, each rounding to the storage format.
        stored = self._model.storage.eps / 2 if self._model.pointwise or facts_of(func).pointwise else 0
        with _FormulaMode(self, max(self._model.epsilon, stored)):
            returned = decomposition_table[func](*args, **kwargs)
        if returned is NotImplemented:
            return func(*args, **kwargs)
        return map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, returned)

    def _call_perturbed(self, func: Any, args: Any, kwargs: Any, amount: float, summed: float = 0.0) -> Any:
        """Operands move by `amount`. Running statistics are outputs too, and once updated they move by `summed`."""
        given: list[tuple[Tensor, Tensor, Tensor]] = []

        def move(role: Role, value: Any) -> Any:
            if role == "setting" or value is None or type(value) in (int, bool):
                return value
            if role == "written":
                return map_leaves(lambda x: x.copy_(self._perturb(amount, x)) if _is_perturbable(x) else x, value)
            moved = map_leaves(partial(self._perturb, amount), value)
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

    def _perturb(self, amount: float, leaf: Any) -> Any:
        if isinstance(leaf, (float, complex)):
            number = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else torch.complex128)
            return self._perturb(0.0, number).item()
        if not _is_perturbable(leaf):
            return leaf
        storage = self._model.storage
        if self._model.rounds:
            return self._rounding.round(leaf, storage)
        if leaf.is_conj() or leaf.is_neg():
            leaf = leaf.resolve_conj().resolve_neg()
        if leaf.dtype == torch.float64 and not is_zero_tensor(leaf):
            return self._perturb_float64(amount, leaf)
        if (held := is_representable(leaf, storage)).all() and not leaf.is_complex():
            return self.factors(leaf, amount).mul_(leaf) if amount else leaf
        size = leaf.abs().nan_to_num(0, 0, 0)
        # The gap between numbers stops shrinking below the smallest normal one.
        step = size * amount + ~held * size.clamp(min=storage.tiny) * (storage.eps / 2)
        return torch.where(step > 0, leaf + self.draw(leaf) * step, leaf)

    def _perturb_float64(self, amount: float, leaf: Tensor) -> Tensor:
        """`_perturb` for the usual dtype. It uses NumPy, whose calls cost a third of torch's."""
        storage, values = self._model.storage, leaf.numpy(force=True)
        if not np.count_nonzero(lossy := _is_inexact_in(leaf, storage)):
            return self.factors(leaf, amount).mul_(leaf) if amount else leaf
        size = np.abs(values)
        step = np.maximum(size, storage.tiny)
        step *= lossy
        step *= storage.eps / 2
        step += size * amount
        noise = self._numbers(values.shape) * step
        return torch.from_numpy(np.where((step > 0) & (size < math.inf), values + noise, values))

    def nudge(self, least: float, tensor: Tensor) -> Tensor:
        """Moves each element by the model's epsilon, relative to its magnitude or to `least` if that is larger."""
        size = tensor.double().abs().nan_to_num(0, 0, 0).clamp(min=least)
        return tensor + size * self.draw(size) * self._model.epsilon

    def round_step(self, func: Any, args: Any, result: Any) -> Any:
        """Rounds the result of one step inside a formula. Such a step has at least float32's range."""
        if not self._model.rounds or self._model.storage.dtype == torch.float64:
            return result
        self._rounding.follow(func, args, result)
        eps = self._model.storage.eps if self._model.pointwise else None
        return map_leaves(lambda x: self._rounding.round(x, format_of(torch.float32), eps), result)

    def draw(self, like: Tensor) -> Tensor:
        """Uniform numbers between -1 and 1, or zeros in a run without a seed. Nothing may write to them."""
        return _to_tensor(like.dtype, self._numbers(like.shape, like.is_complex()))

    def factors(self, like: Tensor, amount: float) -> Tensor:
        """Numbers that are within `amount` of 1."""
        numbers = self._numbers(like.shape, like.is_complex()) * amount
        numbers += 1
        return _to_tensor(like.dtype, numbers)

    def _numbers(self, shape: Sequence[int], pairs: bool = False) -> Array:
        count = math.prod(shape) * (2 if pairs else 1)
        if self._generator is None:
            numbers = np.zeros(count)
        elif count > _POOL_SIZE // 2:
            pieces = [self._from_pool(_POOL_SIZE // 2) for _ in range(0, count, _POOL_SIZE // 2)]
            numbers = np.concatenate(pieces)[:count]
        else:
            numbers = self._from_pool(count)
        return (numbers.view(np.complex128) if pairs else numbers).reshape(shape)

    def _from_pool(self, count: int) -> Array:
        assert self._generator is not None
        # Complex numbers must be aligned.
        start = int(self._generator.random() * (_POOL_SIZE - count)) // 8 * 8
        return _pool()[start : start + count]


class FormulasOfIntermediates(NoiseMode):
    """Really rounds, and decomposes an op only if one of its operands was computed by an earlier op.

    In `layer_norm(x @ w)` the squares of the products may overflow float32, and then no answer is wrong. For the
    call's own inputs, as in `layer_norm(x)`, squares.py decides.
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
    tensors = (x for x in leaves(tree) if _is_perturbable(x) and not is_zero_tensor(x))
    return {x.untyped_storage().data_ptr(): x for x in tensors}


class _Rounding:
    """Rounds intermediates, except exponentials and whatever is computed from them.

    A product may overflow in any implementation, but a stable formula never lets an exponential overflow.
    """

    def __init__(self) -> None:
        self._exempt: dict[int, Any] = {}

    def follow(self, func: Any, args: Any, returned: Any) -> Any:
        if facts_of(func).exponential or any(id(x) in self._exempt for x in leaves(args)):
            self._exempt |= {id(x): x for x in leaves([returned])}
        return returned

    def round(self, leaf: Any, format: Format, eps: float | None = None) -> Any:
        if not _is_perturbable(leaf) or id(leaf) in self._exempt:
            return leaf
        if leaf.is_complex():
            return torch.complex(*(self.round(part, format, eps) for part in (leaf.real, leaf.imag)))
        if eps:
            fraction, exponent = np.frexp(leaf.resolve_neg().numpy(force=True))
            leaf = torch.from_numpy(np.asarray(np.ldexp(np.rint(fraction * 2 / eps) * eps / 2, exponent)))
        return leaf.to(format.dtype).to(leaf.dtype)


class _FormulaMode(PassThroughMode):
    """Rounds each step of a decomposition. A result that float32 holds, such as an index, stays exact."""

    def __init__(self, noise: NoiseMode, epsilon: float) -> None:
        super().__init__()
        self._noise = noise
        self._epsilon = epsilon

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        facts = facts_of(func)
        shapes = {x.shape for x in args if isinstance(x, Tensor)} if facts.pointwise else ()
        if len(shapes) > 1 and math.prod(np.broadcast_shapes(*shapes)) > _MAX_STEP_ELEMENTS:
            raise MemoryError("the formula is quadratic, as that of cumsum is, and no kernel works that way")
        result = func(*args, **(kwargs or {}))
        if facts.view or facts.mutable:
            return result
        growth = (
            _error_growth(*_sum_length([x for x in leaves(args) if _is_perturbable(x)], result)) if facts.sums else 1
        )
        result = map_leaves(partial(self._perturb_step, growth), result)
        if facts.saturates and _is_perturbable(result):
            # float64 rounds too, and in 1 + erf(-9) that rounding is the whole reference value.
            result = result * self._noise.factors(result, 2 * format_of(torch.float64).eps)
        if (error := self._noise.library_error(func, args)) and _is_perturbable(result):
            # A math library may also be off where float32 holds the answer exactly, as in tanh(-20) = -1.
            result = result * self._noise.factors(result, error)
        return self._noise.round_step(func, args, result)

    def _perturb_step(self, growth: float, result: Any) -> Any:
        if not _is_perturbable(result):
            return result
        single = format_of(torch.float32)
        if result.dtype != torch.float64 or is_zero_tensor(result):
            inexact = ~is_representable(result, single)
        elif np.count_nonzero(lossy := _is_inexact_in(result, single)):
            inexact = torch.from_numpy(lossy)
        else:
            return result
        return torch.where(inexact, result * self._noise.factors(result, self._epsilon * growth), result)


def _is_inexact_in(tensor: Tensor, format: Format) -> Array:
    """Which float64 elements the format cannot hold exactly."""
    values = tensor.numpy(force=True)
    if format.dtype == torch.float32:
        narrowed = values.astype(np.float32)
    else:
        narrowed = tensor.to(dtype=format.dtype).double().numpy(force=True)
    lossy = np.asarray(narrowed != values)
    return np.asarray(lossy & (values == values)) if np.count_nonzero(lossy) else lossy


def _to_tensor(dtype: torch.dtype, numbers: Array) -> Tensor:
    tensor = torch.from_numpy(np.asarray(numbers))
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


@cache
def _pool() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, _POOL_SIZE)


def _error_growth(terms: int, equal: int) -> float:
    """Rounding errors of a sum add up like a random walk, except that equal terms round the same way."""
    return math.sqrt(terms) + equal / 4


def _is_perturbable(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and is_inexact(leaf.dtype) and leaf.layout == torch.strided


def _sum_length(operands: list[Tensor], returned: Any, window: int = 1) -> tuple[int, int]:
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
    sizes = np.abs(
        largest.resolve_conj().resolve_neg().flatten()[:: (step := first // (2 * _SAMPLED_TERMS) * 2 + 1)].numpy()
    )
    # When added to a large sum, terms that share their leading bits round alike too.
    fraction, exponent = np.frexp(sizes[sizes > 0])
    commonest = np.unique(np.ldexp(np.rint(fraction * 2**_LEADING_BITS), exponent), return_counts=True)[1].max(
        initial=1
    )
    return terms, min(terms - 1, (int(commonest) - 1) * step)
