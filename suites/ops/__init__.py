"""The `ops` suite: every sample of PyTorch's OpInfo database in every dtype, and hard cases made from them."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from farm import Call, Case, Depth, Group, Unjudgeable, layout_of

from ..generate.cases import input_rng, name_of, new_case
from . import devices, opinfo
from .bounded_cache import bounded_cache
from .case_names import form_of, hard_name, structures
from .hard.inner_ops import InnerCall, inner_calls
from .hard.mutation import Mutation, tensors_of
from .hard.operator import Prober, SampledOperator
from .hard.plan import HardCasePlanner, quick_mutations
from .hard.sandbox import Attempts, run_in_sandbox
from .invalid import is_accepted, why_invalid
from .opinfo import Sample
from .precise import precise_function
from .sample_store import Lines, SampleStore
from .traits import gradient_is_derivative, traits_of

HARD_VARIANTS = ("forward", "out", "inplace", "gradient", "error")
# Hard cases in every dtype start from the samples of the first of these that the operator has.
_SOURCES = ("float32", "complex64", "int64", "float16", "bool")
# `quick` chooses among this many first samples, so that it need not generate the rest.
_QUICK_AMONG = 12
# The size of the sample cache, and what a sample takes beside its tensors.
_BYTES_KEPT, _BYTES_PER_SAMPLE = 48 << 20, 2000
_STORE = SampleStore()
# Each depth has the hard cases that are planned at these depths.
_STAGES: dict[Depth, tuple[Depth, ...]] = {"quick": (), "standard": ("standard",), "deep": ("standard", "deep")}


class OpsSuite:
    """A recipe is `("sample", limit)`, `("twist", limit, mutation)`, `("inner", call)` or `("invalid", position)`.

    `limit` is how many of OpInfo's first samples to generate, or 0 for all. Stored runs hold these tags, so they stay.
    """

    calls_torch = True

    def keep_inputs_in(self, cache: Lines) -> None:
        _STORE.lines = cache

    def fingerprint(self) -> str:
        state = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {self.groups()}".encode())
        here = Path(__file__).parent
        sources = [*here.rglob("*.py"), *here.parent.glob("generate/*.py"), here.parent / "torch_internals.py"]
        for source in (*sorted(sources), *opinfo.source_files()):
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
                return replace(call, invalid=why_invalid(call), declared_on=partial(devices.must_reject, call))
            case ("twist", int(limit), str(text)):
                mutation = Mutation.loads(text)
                operator = sampled_operator(group.op, mutation.source, seed, limit or None)
                if mutation.sample not in operator.samples:
                    operator = sampled_operator(group.op, mutation.source, 0, limit or None)
                call = operator.call(mutation, group.dtype, input_rng(case, seed))
                if call.backward and gradient_is_derivative(call):
                    call = replace(call, backward=replace(call.backward, is_derivative=True))
                if mutation.dtypes and call.declared_on("cpu"):
                    # Which dtypes may be mixed is each device's own choice.
                    call = replace(call, declared_on="cpu".__eq__)
                if call.invalid:
                    call = replace(call, invalid="dtypes" if mutation.dtypes else why_invalid(call))
                if call.invalid == "contents" and is_accepted(call):
                    raise Unjudgeable("it is invalid only for some values, and this seed drew others")
                return replace(call, declared_on=partial(devices.must_accept, call, source_of(group.op)))
            case ("inner", str(text)):
                inner = InnerCall.loads(text)
                operator = sampled_operator(group.op, group.dtype, seed)
                if inner.sample not in operator.samples:
                    operator = sampled_operator(group.op, group.dtype)
                return inner.call(operator, input_rng(case, seed))
            case ("sample", int(limit)):
                name, first = name_of(case), limit or None
                # Some sample generators draw shapes at random, so another seed may not have this sample.
                sample = _samples(group, seed, first).get(name) or _samples(group, 0, first)[name]
                call = call_of(group.op, group.dtype, sample)
                return replace(call, declared_on=partial(devices.must_accept, call, source_of(group.op)))
        if not _samples(group, 0, None):
            raise Unjudgeable("OpInfo has no samples for it that can be made on the CPU")
        _hard_cases(group, "deep")
        raise ChildProcessError("the cause was not the operator, and has passed. Run it again")


@cache
def _template(op: str, dtype: str) -> Call:
    call = Call(op, dtype, opinfo.function(op), (), traits=traits_of(op), independent=opinfo.numpy_function(op))
    declared_on = partial(opinfo.declared_on, op, getattr(torch, dtype))
    return replace(call, precise=precise_function(op), declared_on=declared_on)


def call_of(op: str, dtype: str, sample: Sample | None = None) -> Call:
    """The operator's call with its traits and references, on a sample's arguments or with none yet."""
    return replace(_template(op, dtype), args=sample.args, kwargs=sample.kwargs) if sample else _template(op, dtype)


def sampled_operator(op: str, source: str, seed: int = 0, limit: int | None = None) -> SampledOperator:
    samples = _samples(Group("ops", op, source), seed, limit)
    return SampledOperator(partial(_template, op), opinfo.in_place_function(op), samples, source)


@cache
def _dtypes(op: str) -> list[str]:
    return [str(dtype).removeprefix("torch.") for dtype in opinfo.dtypes(op)]


@cache
def source_of(op: str, dtype: str = "") -> str:
    # A real matrix would not show a forgotten conjugate.
    first = ("complex64",) if "complex" in dtype and traits_of(op).matrices else ()
    return next((name for name in (*first, *_SOURCES) if name in _dtypes(op)), _dtypes(op)[0])


def _bytes_of(samples: dict[str, Sample]) -> int:
    tensors = (x for sample in samples.values() for x in tensors_of(sample))
    return _BYTES_PER_SAMPLE * len(samples) + sum(x.nbytes for x in tensors if x.layout == torch.strided)


# An executor lists many groups before it runs them, and making a sample costs a third of judging it.
@bounded_cache(_BYTES_KEPT, _bytes_of, at_least=8)
def _samples(group: Group, seed: int, limit: int | None) -> dict[str, Sample]:
    return _STORE.samples(f"{group.op} {group.dtype} {seed} {limit}", partial(_make_samples, group, seed, limit))


def _make_samples(group: Group, seed: int, limit: int | None) -> dict[str, Sample]:
    dtype = getattr(torch, group.dtype)
    samples = opinfo.samples(group.op, dtype, zlib.crc32(f"{group.op} {group.dtype} {seed}".encode()), limit)
    return dict(zip(structures(samples, dtype), samples, strict=True))


@lru_cache(maxsize=2)
def _invalid_samples(op: str) -> list[Sample]:
    return [x for x in opinfo.invalid_samples(op) if all(t.device.type == "cpu" for t in tensors_of(x))]


def _plain_cases(group: Group, depth: Depth) -> Iterator[Case]:
    taken, among = (3, _QUICK_AMONG) if group.dtype == "float32" else (1, 2)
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
            first = sampled_operator(op, source, limit=_QUICK_AMONG)
            cases += (_hard_case(group, first, mutation, _QUICK_AMONG) for mutation in quick_mutations(first, op))
        for stage in _STAGES[depth]:
            cases += _planned_cases(group, stage)
    if depth != "quick" and group.dtype == source_of(op):
        samples = _invalid_samples(op)
        for position, name in enumerate(structures(samples, getattr(torch, source))):
            axes = {"variant": "error", "args": "invalid", "recipe": ("invalid", position)}
            cases.append(_case(group, f"{name}/rejected", samples[position], **axes))
    distinct: dict[str, Case] = {}
    for case in cases:
        distinct.setdefault(case.id.lower(), case)
    return list(distinct.values())


def _planned_cases(group: Group, depth: Depth) -> list[Case]:
    """The dtypes that start from one source are planned together, to share a sandbox and its probes.

    Many runs select only the source itself, so at `standard` that is planned alone if it is asked for first. At `deep`
    the dtypes also share an allowance.
    """
    op, source = group.op, source_of(group.op, group.dtype)
    if group.dtype not in (planned := _planned(op, source, depth)):
        others = [dtype for dtype in _dtypes(op) if source_of(op, dtype) == source and dtype not in planned]
        planned |= _plan(op, source, depth, [source] if (group.dtype, depth) == (source, "standard") else others)
    return planned[group.dtype]


@lru_cache(maxsize=4)
def _planned(op: str, source: str, depth: Depth) -> dict[str, list[Case]]:
    """The cases of the dtypes that have been planned so far."""
    return {}


def _plan(op: str, source: str, depth: Depth, dtypes: Sequence[str]) -> dict[str, list[Case]]:
    """The hard cases of each of these dtypes, which all start from the samples of `source`."""
    operator = sampled_operator(op, source)

    def plan(attempts: Attempts) -> dict[str, list[Case]]:
        planner = HardCasePlanner(Prober(operator, attempts), op, depth)
        mutations = planner.mutations(dtypes)
        has_inner = source in dtypes and (source, depth) == ("float32", "standard")
        inner = list(inner_calls(operator, attempts)) if has_inner else []
        if source in dtypes:
            mutations[source] += planner.errors()
        cases = {x: [_hard_case(Group("ops", op, x), operator, each, 0) for each in mutations[x]] for x in dtypes}
        for each in inner:
            cases[source].append(_inner_case(Group("ops", op, source), operator, each))
        return cases

    return run_in_sandbox(plan)


def _hard_case(group: Group, operator: SampledOperator, mutation: Mutation, limit: int) -> Case:
    dtype = getattr(torch, group.dtype)
    outline = mutation.outline(operator.samples[mutation.sample], dtype)
    variant, layout = mutation.variant.removeprefix("aten_"), next(iter(mutation.layouts.values()), "contiguous")
    axes = {"values": mutation.values, "shape": mutation.shape, "args": mutation.args}
    name, recipe = hard_name(outline, dtype, mutation), ("twist", limit, mutation.dumps())
    return _case(group, name, outline, variant=variant, layout=layout, recipe=recipe, **axes)


def _inner_case(group: Group, operator: SampledOperator, inner: InnerCall) -> Case:
    axes = {"variant": inner.variant, "layout": inner.layout, "args": "aten", "recipe": ("inner", inner.dumps())}
    return _case(group, inner.name(), operator.samples[inner.sample], **axes)


def _case(group: Group, name: str, sample: Sample, **axes: Any) -> Case:
    tensors = tensors_of(sample)
    rank, size = max((x.dim() for x in tensors), default=0), max((x.numel() for x in tensors), default=0)
    return new_case(group, name, rank=rank, size=size, form=form_of(name), **axes)
