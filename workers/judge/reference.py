"""The references: torch in the case's own dtype, torch in float64, NumPy and mpmath."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import mpmath
import numpy as np
import torch
from torch import Tensor

from farm import Call, Unjudgeable
from farm.authoring import CallOutputs, describe_error, leaves, map_leaves
from farm.authoring.reference_cache import cached

from ..dispatch import OpRecorder
from ..invoke import invoke, outputs_differ
from ..tensors import InputCopier, dense, map_arguments
from .formats import Array, format_of, is_inexact, wide_dtype, widen
from .widening import widened

# Over twice the precision of float64.
_MPMATH_BITS = 120


@dataclass(frozen=True)
class NativeReference:
    """The call on the CPU in its own dtype, which says what dtypes to expect and which inputs change."""

    returned: CallOutputs | None
    error: Exception | None
    aten: tuple[str, ...]

    def equals(self, other: CallOutputs) -> bool:
        return self.returned is not None and not outputs_differ(self.returned, other)


def run_native(call: Call) -> NativeReference:
    return cached(call, "native", lambda: _run_native(call))


def _run_native(call: Call) -> NativeReference:
    # A built-in has references of its own and millions of values, and an invalid call needs none.
    if call.builtin or call.invalid:
        return NativeReference(None, None, ())
    recorder = OpRecorder()
    try:
        returned = invoke(as_functional(call), InputCopier(torch.clone), lambda: recorder)
    except Exception as error:  # noqa: BLE001
        # The CPU may refuse only the recorder or the layout, which says nothing about a backend. Retry without.
        try:
            plain = InputCopier(torch.clone) if call.traits.reads_storage else _contiguous_copy
            return NativeReference(invoke(as_functional(call), plain, contextlib.nullcontext), None, recorder.names())
        except Exception:  # noqa: BLE001
            return NativeReference(None, error, recorder.names())
    if call.out is not None or call.in_place:
        # These variants dispatch other overloads. Contiguous memory keeps a CPU bug from corrupting this process.
        recorder = OpRecorder()
        with contextlib.suppress(Exception):
            invoke(call, _contiguous_copy, lambda: recorder)
    return NativeReference(returned, None, recorder.names())


def _contiguous_copy(leaf: Any) -> Any:
    if isinstance(leaf, Tensor) and leaf.layout == torch.strided:
        return dense(leaf).clone(memory_format=torch.contiguous_format)
    return leaf.clone() if isinstance(leaf, Tensor) else leaf


def as_functional(call: Call) -> Call:
    """The call without `out=` or in-place writes, so that a reference shares no bug of those kernels."""
    if call.reference is None and call.out is None:
        return call
    return replace(call, function=call.reference or call.function, reference=None, out=None, in_place=False)


def does_the_same(call: Call, observed: CallOutputs | BaseException) -> bool:
    """Whether the reference, in the case's own dtype and strides, gives the same bits or raises the same error."""
    expected = cached(call, "unobserved", lambda: _run_unobserved(call))
    if isinstance(expected, Exception):
        return type(expected) is type(observed) and str(expected) == str(observed)
    if not isinstance(observed, CallOutputs):
        return False
    # An in-place variant changes the input that holds its answer, and the reference does not.
    inputs = [expected.inputs[n] if n in observed.reused else x for n, x in enumerate(observed.inputs)]
    return not outputs_differ(replace(observed, inputs=inputs), expected)


def _run_unobserved(call: Call) -> CallOutputs | Exception:
    try:
        return invoke(as_functional(call), InputCopier(torch.clone), contextlib.nullcontext)
    except Exception as error:  # noqa: BLE001  (raising is what the reference does with these inputs)
        return error


def _resolve_defaults(call: Call) -> Call:
    """Makes dtype-dependent defaults and scalars explicit, so that the float64 call is the same function."""
    if call.traits.defaults:
        call = replace(call, kwargs={**call.kwargs, **call.traits.defaults(call)})
    if call.traits.compares and (dtype := getattr(torch, call.dtype)).is_floating_point:

        def round_scalar(leaf: Any) -> Any:
            return torch.tensor(leaf, dtype=dtype).item() if isinstance(leaf, float) else leaf

        call = map_arguments(round_scalar, call)
    return call


def run_in_float64(
    call: Call, inside: Callable[[], Any] = contextlib.nullcontext, vectorised: bool = False
) -> CallOutputs:
    """The call on the CPU in float64, on dense copies of its inputs.

    Unless `vectorised`, a pointwise operator gets every other slot of a buffer. That takes it through ATen's
    scalar loop and the C library, which share no code with the vector loops that backends mostly run.
    """
    call = as_functional(call)
    stepped = call.traits.pointwise and not vectorised
    if call.traits.bit_level:
        return invoke(call, InputCopier(torch.clone), inside)
    keep_storage = InputCopier(lambda x: x.to(dtype=wide_dtype(x.dtype), copy=True))

    def widen(leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype):
            # A conversion's target is part of the function; elsewhere it only limits the precision.
            return leaf if call.traits.kind == "moves" else wide_dtype(leaf)
        if not isinstance(leaf, Tensor):
            return leaf
        # Whether a program's step gives a view depends on the strides.
        if call.traits.reads_storage or call.program or leaf.layout != torch.strided:
            return keep_storage(leaf)
        if stepped and (size := leaf.numel()) > 1:
            return torch.empty(2 * size, dtype=wide_dtype(leaf.dtype))[::2].view(leaf.shape).copy_(leaf)
        return leaf.to(dtype=wide_dtype(leaf.dtype), copy=True, memory_format=torch.contiguous_format)

    call, default = _resolve_defaults(call), torch.get_default_dtype()
    if call.custom:
        call = replace(call, function=widened(call.function, getattr(torch, call.dtype)))
    elif call.program:
        # A compiler may keep more bits than a cast leaves, so each cast counts as a rounding and not as a function.
        call = replace(call, function=widened(call.function, getattr(torch, call.program.precision)))
    torch.set_default_dtype(torch.float64)
    try:
        return invoke(call, widen, inside)
    finally:
        torch.set_default_dtype(default)


def run_reference(call: Call) -> tuple[CallOutputs, bool]:
    """The call in float64, and whether it drew random numbers."""
    return cached(call, "float64", lambda: _run_reference(call))


def _run_reference(call: Call) -> tuple[CallOutputs, bool]:
    before = torch.get_rng_state()
    try:
        wide = run_in_float64(call)
    except Exception as error:
        raise Unjudgeable(f"there is no float64 reference: {describe_error(error)}") from error
    return wide, not torch.equal(before, torch.get_rng_state())


def independent(call: Call, expected: list[Tensor]) -> list[Tensor] | None:
    """The answer of NumPy or SciPy, if they have one of the same form as torch's."""
    if call.independent is None or call.traits.bit_level:
        return None
    # NumPy would compute the sine of an int8 in float16.
    as_floats = call.traits.pointwise and all(is_inexact(output.dtype) for output in expected)

    def to_numpy(leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype):
            return torch.empty(0, dtype=wide_dtype(leaf)).numpy().dtype
        if not isinstance(leaf, Tensor):
            return leaf
        return widen(leaf.double() if as_floats and not is_inexact(leaf.dtype) else leaf).numpy().copy()

    resolved = _resolve_defaults(call)
    try:
        args, kwargs = map_leaves(to_numpy, (resolved.args, dict(resolved.kwargs)))
        answers = [torch.from_numpy(np.array(x, order="C")) for x in leaves([call.independent(*args, **kwargs)])]
    except Exception:  # noqa: BLE001  (these functions take only some of torch's arguments)
        return None
    if [(a.shape, a.dtype) for a in answers] != [(e.shape, e.dtype) for e in expected]:
        return None
    return answers


def precise(call: Call, expected: Tensor, disputed: Array) -> Tensor | None:
    """`expected`, with the elements at the flat positions `disputed` computed again by mpmath."""
    if call.precise is None:
        return None
    operands = [widen(torch.as_tensor(x, dtype=None if isinstance(x, Tensor) else torch.float64)) for x in call.args]
    if expected.dtype != torch.float64 or any(operand.is_complex() for operand in operands):
        return None
    columns = [operand.expand(expected.shape).reshape(-1)[disputed].tolist() for operand in operands]
    patched = expected.reshape(-1).clone()
    with mpmath.workprec(_MPMATH_BITS):
        for position, row in zip(disputed.tolist(), zip(*columns, strict=True), strict=True):
            # At a pole, or outside the real domain, torch's convention stands.
            with contextlib.suppress(ValueError, ArithmeticError, mpmath.libmp.NoConvergence):
                try:
                    answer = call.precise(*map(mpmath.mpf, row), **call.kwargs)
                except TypeError:
                    return None
                if isinstance(answer, mpmath.mpf) and all(map(math.isfinite, row)):
                    patched[position] = float(answer)
    return patched.reshape(expected.shape)


def with_floats(call: Call, change: Callable[[Tensor], Tensor]) -> Call:
    """The call with each of its floating-point tensors changed."""

    def changed(leaf: Any) -> Any:
        is_float = isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.layout == torch.strided
        return change(leaf) if is_float else leaf

    return map_arguments(changed, call)


def with_subnormals_flushed(call: Call) -> Call:
    return with_floats(call, lambda x: torch.where(x.abs() < format_of(x.dtype).tiny, x * 0, x))
