"""The `ops` suite: every sample of every entry of PyTorch's OpInfo database, in every dtype."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import torch

from farm import Call, Case, Depth, Group, Unjudgeable, layout_of

from . import opinfo
from .naming import structures
from .opinfo import Sample
from .precise import precise_function
from .traits import traits_of


class OpsSuite:
    def fingerprint(self) -> str:
        state = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {self.groups()}".encode())
        for source in (*sorted(Path(__file__).parent.glob("*.py")), *opinfo.source_files()):
            state.update(source.read_bytes())
        return state.hexdigest()

    def groups(self) -> Sequence[Group]:
        return [
            Group("ops", op, str(dtype).removeprefix("torch."))
            for op in opinfo.names()
            for dtype in opinfo.dtypes(op)
        ]

    def cases(self, group: Group, depth: Depth) -> Sequence[Case]:
        taken, among = _quick(group)
        samples = list(_samples(group, 0, among if depth == "quick" else None).items())
        positions: Sequence[int] = range(len(samples))
        if depth == "quick" and len(samples) > taken:
            positions = [(2 * n + 1) * len(samples) // (2 * taken) for n in range(taken)]
        return [_case(group, position, *samples[position]) for position in positions]

    def inflate(self, case: Case, seed: int) -> Call:
        group = case.group
        if case.recipe is None:
            if not _samples(group, 0, None):
                raise Unjudgeable("OpInfo has no samples for it that can be made on the CPU")
            raise Unjudgeable("its samples could not be listed")
        among = _quick(group)[1]
        limit = among if case.recipe[0] < among else None
        # Where a generator lets values decide structure, another seed may not yield this sample at all.
        sample = _samples(group, seed, limit).get(case.id) or _samples(group, 0, limit)[case.id]
        return call_of(group.op, group.dtype, sample)


def _quick(group: Group) -> tuple[int, int]:
    """`quick` takes this many samples, from this many first ones, so that it need not generate the rest."""
    return (4, 12) if group.dtype == "float32" else (1, 2)


@lru_cache(maxsize=4)
def _samples(group: Group, seed: int, limit: int | None) -> dict[str, Sample]:
    dtype = getattr(torch, group.dtype)
    samples = opinfo.samples(group.op, dtype, zlib.crc32(f"{group.op} {group.dtype} {seed}".encode()), limit)
    return dict(zip(map(group.case_id, structures(samples, dtype)), samples, strict=True))


def call_of(op: str, dtype: str, sample: Sample | None = None) -> Call:
    """The operator with all that is known about it, on a sample's arguments or on none yet."""
    return Call(
        op,
        dtype,
        opinfo.function(op),
        sample.args if sample else (),
        sample.kwargs if sample else {},
        traits_of(op),
        independent=opinfo.numpy_function(op),
        precise=precise_function(op),
        declared_on=partial(opinfo.declared_on, op, getattr(torch, dtype)),
    )


def _case(group: Group, position: int, name: str, sample: Sample) -> Case:
    tensors = list(call_of(group.op, group.dtype, sample).tensors())
    return Case(
        name,
        group.suite,
        group.op,
        group.dtype,
        layout=next((layout for layout in map(layout_of, tensors) if layout != "contiguous"), "contiguous"),
        rank=max((tensor.dim() for tensor in tensors), default=0),
        size=max((tensor.numel() for tensor in tensors), default=0),
        recipe=(position,),
    )
