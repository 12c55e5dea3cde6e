"""Gathers and scatters."""

from __future__ import annotations

import math
from dataclasses import replace

import farm
from farm import Buffer, Device

from .program import Program, constant, converted, copied, launch
from .view import View, is_real

_PROGRAM = Program("indexing.h")

# An index needs something to point at.
_SIZES = {"n": farm.size(min=1)}
_TENSOR = farm.tensor(..., "n", "m")
_INDEX = farm.tensor(..., "picks", "m", dtype="int64", low=0, high="n")
_SCATTERED = [_TENSOR, -2, _INDEX, farm.tensor(..., "picks", "m")]


def _rows_under(index: View, x: View) -> View:
    """The rows of x that the index has a row for, since it may be smaller in every dimension."""
    return replace(x, shape=(*index.shape[:-1], x.shape[-1]))


def _gather(device: Device, out: Buffer, x: Buffer, dim: int, index: View) -> Buffer:
    index = index.with_last(dim)
    rows = _rows_under(index, View.of(x).with_last(dim)) if out.size else View.of(x).with_last(dim)
    arguments = View.of(out).with_last(dim).bits(), rows.bits(), index, rows.shape[-1], index.shape[-1]
    launch(device, "gather_elements", *arguments, out.size, threads=out.size, real=False)
    return out


def _scatter(device: Device, out: Buffer, dim: int, index: Buffer, source: View, adds: bool) -> Buffer:
    picks = View.of(index).with_last(dim)
    target = _rows_under(picks, View.of(out).with_last(dim))
    source = replace(source.with_last(dim), shape=picks.shape)
    if not adds:
        target, source = target.bits(), source.bits()
    rows = math.prod(picks.shape[:-1])
    arguments = target, source, picks, adds, target.shape[-1], picks.shape[-1], rows
    launch(device, "scatter_rows", *arguments, threads=rows, real=is_real(target.dtype))
    return out


@_PROGRAM.kernel("gather", inputs=[_TENSOR, -2, _INDEX], sizes=_SIZES)
def gather(device: Device, x: Buffer, dim: int, index: Buffer) -> Buffer:
    return _gather(device, device.empty(index.shape, x.dtype), x, dim, View.of(index))


@_PROGRAM.kernel(
    "index_select",
    inputs=[farm.tensor(..., "n"), -1, farm.tensor("picks", dtype="int32", low=0, high="n")],
    sizes=_SIZES,
)
def index_select(device: Device, x: Buffer, dim: int, index: Buffer) -> Buffer:
    shape, picks = list(x.shape), View.of(index)
    if shape:
        shape[dim] = index.size
        for _ in shape[dim:][1:]:
            picks = picks.unsqueeze(-1)
        picks = picks.expand(shape)
    return _gather(device, device.empty(shape, x.dtype), x, dim, picks)


# Of equal indices the last wins, as it does in torch on the CPU.
@_PROGRAM.kernel("scatter", inputs=_SCATTERED, sizes=_SIZES)
def scatter(
    device: Device, x: Buffer, dim: int, index: Buffer, source: Buffer | float, *, reduce: str | None = None
) -> Buffer:
    if reduce not in (None, "add"):
        raise farm.Unsupported(f"it does not {reduce}")
    if isinstance(source, (int, float)):
        values = converted(device, constant(device, source, is_real(x.dtype)).buffer, x.dtype).expand(
            index.shape
        )
    else:
        values = View.of(source)
    if reduce:
        return _accumulate(device, x, dim, index, values)
    return _scatter(device, copied(device, View.of(x)), dim, index, values, adds=False)


def _accumulate(device: Device, x: Buffer, dim: int, index: Buffer, source: View) -> Buffer:
    sums = copied(device, View.of(x), "float32" if is_real(x.dtype) else x.dtype)
    return converted(device, _scatter(device, sums, dim, index, source, adds=True), x.dtype).buffer


@_PROGRAM.kernel("scatter_add", inputs=_SCATTERED, sizes=_SIZES)
def scatter_add(device: Device, x: Buffer, dim: int, index: Buffer, source: Buffer) -> Buffer:
    return _accumulate(device, x, dim, index, View.of(source))


KERNELS = [gather, index_select, scatter, scatter_add]
