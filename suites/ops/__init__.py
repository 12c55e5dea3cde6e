"""The `ops` suite: every sample of PyTorch's OpInfo database in every dtype, and hard cases made from them."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from farm import Call, Case, Depth, Group, Unjudgeable, layout_of

from . import opinfo
from .bounded_cache import bounded_cache
from .case_names import form_of, hard_name, structures
from .hard.mutation import Mutation, tensors_of
from .hard.operator import Prober, SampledOperator
from .hard.plan import HardCasePlanner, quick_mutations
from .hard.sandbox import Attempts, sandboxed
from .invalid import is_accepted, why_invalid
from .opinfo import Sample
from .precise import precise_function
from .traits import traits_of

HARD_VARIANTS = ("forward", "out", "inplace", "gradient", "error")
# Hard cases in every dtype start from the samples of the first of these that the operator has.
_SOURCES = ("float32", "complex64", "int64", "float16", "bool")
_QUICK_AMONG = 12
_BYTES_KEPT, _BYTES_PER_SAMPLE = 48 << 20, 2000


class OpsSuite:
    """A recipe is a sample or a twist, with how many of the first samples to make, or an invalid sample's position."""

    calls_torch = True

    def fingerprint(self) -> str:
        state = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {self.groups()}".encode())
        here = Path(__file__).parent
        for source in (*sorted([*here.rglob("*.py"), *here.parent.glob("generate/*.py")]), *opinfo.source_files()):
            state.update(source.read_bytes())
        return state.hexdigest()

    def groups(self) -> Sequence[Group]:
        return [Group("ops", op, dtype) for op in opinfo.names() for dtype in _dtypes(op)]

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        cases = (list(_plain_cases(group, depth)) or [group.placeholder()]) if wanted("plain") else []
        if any(map(wanted, HARD_VARIANTS)):
            try:
                cases += _hard_cases(group, depth)
            except Exception:  # noqa: BLE001  (running the placeholder meets the error again, and reports it)
                cases = list(dict.fromkeys([*cases, group.placeholder()]))
        return cases

    def inflate(self, case: Case, seed: int) -> Call:
        group = case.group
        match case.recipe:
            case ("invalid", int(position)):
                sample = _invalid_samples(group.op)[position]
                call = call_of(group.op, group.dtype, sample)
                if opinfo.doubts_its_errors(group.op) and is_accepted(call):
                    raise Unjudgeable("OpInfo calls it invalid, and also notes that torch does not reject it")
                return replace(call, invalid=why_invalid(call))
            case ("twist", int(limit), str(text)):
                twist = Mutation.loads(text)
                subject = subject_of(group.op, twist.source, seed, limit or None)
                if twist.sample not in subject.samples:
                    subject = subject_of(group.op, twist.source, 0, limit or None)
                call = subject.call(twist, group.dtype, np.random.default_rng(zlib.crc32(f"{case.id} {seed}".encode())))
                if twist.dtypes and call.declared_on("cpu"):
                    # Which dtypes may be mixed is each device's own choice.
                    call = replace(call, declared_on="cpu".__eq__)
                if call.invalid:
                    call = replace(call, invalid="dtypes" if twist.dtypes else why_invalid(call))
                if call.invalid == "contents" and is_accepted(call):
                    raise Unjudgeable("it is invalid only for some values, and this seed drew others")
                return call
            case ("sample", int(limit)):
                name, first = case.id.split("/", 3)[3], limit or None
                # Where a generator lets values decide structure, another seed may not yield this sample.
                sample = _samples(group, seed, first).get(name) or _samples(group, 0, first)[name]
                return call_of(group.op, group.dtype, sample)
        if not _samples(group, 0, None):
            raise Unjudgeable("OpInfo has no samples for it that can be made on the CPU")
        _hard_cases(group, "standard")
        raise Unjudgeable("its cases could not be listed")


@cache
def _model(op: str, dtype: str) -> Call:
    return Call(
        op,
        dtype,
        opinfo.function(op),
        (),
        traits=traits_of(op),
        independent=opinfo.numpy_function(op),
        precise=precise_function(op),
        declared_on=partial(opinfo.declared_on, op, getattr(torch, dtype)),
    )


def call_of(op: str, dtype: str, sample: Sample | None = None) -> Call:
    """The operator with all that is known about it, on a sample's arguments or on none yet."""
    return replace(_model(op, dtype), args=sample.args, kwargs=sample.kwargs) if sample else _model(op, dtype)


def subject_of(op: str, source: str, seed: int = 0, limit: int | None = None) -> SampledOperator:
    samples = _samples(Group("ops", op, source), seed, limit)
    return SampledOperator(partial(_model, op), opinfo.in_place_function(op), samples, source)


@cache
def _dtypes(op: str) -> list[str]:
    return [str(dtype).removeprefix("torch.") for dtype in opinfo.dtypes(op)]


def source_of(op: str, dtype: str = "") -> str:
    # A real matrix would not show a forgotten conjugate.
    first = ("complex64",) if "complex" in dtype and traits_of(op).matrices else ()
    return next((name for name in (*first, *_SOURCES) if name in _dtypes(op)), _dtypes(op)[0])


def _quick(group: Group) -> tuple[int, int]:
    """`quick` takes this many samples, from this many first ones, so that it need not generate the rest."""
    return (3, _QUICK_AMONG) if group.dtype == "float32" else (1, 2)


def _bytes_of(samples: dict[str, Sample]) -> int:
    tensors = (x for sample in samples.values() for x in tensors_of(sample))
    return _BYTES_PER_SAMPLE * len(samples) + sum(x.nbytes for x in tensors if x.layout == torch.strided)


# An executor lists many groups before it runs them, and making a sample costs a third of judging it.
@bounded_cache(_BYTES_KEPT, _bytes_of, at_least=8)
def _samples(group: Group, seed: int, limit: int | None) -> dict[str, Sample]:
    dtype = getattr(torch, group.dtype)
    samples = opinfo.samples(group.op, dtype, zlib.crc32(f"{group.op} {group.dtype} {seed}".encode()), limit)
    return dict(zip(structures(samples, dtype), samples, strict=True))


@lru_cache(maxsize=2)
def _invalid_samples(op: str) -> list[Sample]:
    return [x for x in opinfo.invalid_samples(op) if all(t.device.type == "cpu" for t in tensors_of(x))]


def _plain_cases(group: Group, depth: Depth) -> Iterator[Case]:
    taken, among = _quick(group)
    limit = among if depth == "quick" else None
    samples = list(_samples(group, 0, limit).items())
    positions: Sequence[int] = range(len(samples))
    if depth == "quick" and len(samples) > taken:
        positions = [(2 * n + 1) * len(samples) // (2 * taken) for n in range(taken)]
    for position in positions:
        name, sample = samples[position]
        layouts = map(layout_of, tensors_of(sample))
        layout = next((layout for layout in layouts if layout != "contiguous"), "contiguous")
        yield _case(group, name, sample, layout=layout, recipe=("sample", limit or 0))


def _hard_cases(group: Group, depth: Depth) -> list[Case]:
    op, source = group.op, source_of(group.op, group.dtype)
    traits = traits_of(op)
    cases: list[Case] = []
    if source in _SOURCES and not (traits.reads_storage or traits.kind == "uninitialised"):
        if group.dtype == source_of(op) and not traits.views:
            first = subject_of(op, source, limit=_QUICK_AMONG)
            cases += (_twisted(group, first, twist, _QUICK_AMONG) for twist in quick_mutations(first, op))
        for stage in {"quick": (), "standard": ("standard",), "deep": ("standard", "deep")}[depth]:
            cases += _planned(op, source, stage)[group.dtype]
    if depth != "quick" and group.dtype == source_of(op):
        samples = _invalid_samples(op)
        for position, name in enumerate(structures(samples, getattr(torch, source))):
            axes = {"variant": "error", "args": "invalid", "recipe": ("invalid", position)}
            cases.append(_case(group, f"{name}/rejected", samples[position], **axes))
    distinct: dict[str, Case] = {}
    for case in cases:
        distinct.setdefault(case.id.lower(), case)
    return list(distinct.values())


@lru_cache(maxsize=4)
def _planned(op: str, source: str, depth: Depth) -> dict[str, list[Case]]:
    """The hard cases of each dtype that starts from `source`. They are planned together to share trials."""
    subject = subject_of(op, source)

    def plan(attempts: Attempts) -> dict[str, list[Case]]:
        planner = HardCasePlanner(Prober(subject, attempts), op, depth)
        twists = planner.twists([dtype for dtype in _dtypes(op) if source_of(op, dtype) == source])
        twists[source] += planner.errors()
        return {dtype: [_twisted(Group("ops", op, dtype), subject, x, 0) for x in xs] for dtype, xs in twists.items()}

    return sandboxed(plan)


def _twisted(group: Group, subject: SampledOperator, twist: Mutation, limit: int) -> Case:
    dtype = getattr(torch, group.dtype)
    outline = twist.outline(subject.samples[twist.sample], dtype)
    return _case(
        group,
        hard_name(outline, dtype, twist),
        outline,
        variant=twist.variant.removeprefix("aten_"),
        layout=next(iter(twist.layouts.values()), "contiguous"),
        values=twist.values,
        shape=twist.shape,
        args=twist.args,
        recipe=("twist", limit, twist.dumps()),
    )


def _case(group: Group, name: str, sample: Sample, **axes: Any) -> Case:
    tensors = tensors_of(sample)
    return Case(
        group.case_id(name),
        group.suite,
        group.op,
        group.dtype,
        rank=max((tensor.dim() for tensor in tensors), default=0),
        size=max((tensor.numel() for tensor in tensors), default=0),
        form=form_of(name),
        **axes,
    )
