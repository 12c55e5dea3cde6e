"""The axes of the `ops` suite: they catch planted faults of every kind, and raise no alarm over right code."""

import os
import re
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from farm import Call, Traits
from farm.suites.generate.layouts import HARD_LAYOUTS, OVERLAPPING, can_have_layout, with_layout
from farm.suites.generate.values import InputFiller, hard_kinds
from farm.suites.generate.variants import as_aten_out
from farm.suites.ops.hard.mutation import Mutation
from farm.suites.ops.hard.operator import Prober, SampledOperator
from farm.suites.ops.hard.sandbox import Crashed, run_in_sandbox
from farm.suites.ops.opinfo import Sample
from farm.workers.tensors import digest
from tests.supervised import listed, results, supervisor

CONTEXTS = Path(__file__).parents[1] / "data/contexts"

# For each fault of faults.py: the cases to run, and a reason for which some must fail.
FAULTS = {
    "layout: strides": ("op:cumprod", "values"),
    "layout: offset": ("op:atan", "values"),
    "layout: out": ("op:sub variant:out", "out-of-bounds"),
    "layout: channels last": ("op:*.adaptive_avg_pool2d", "values"),
    "layout: in place": ("op:mul variant:inplace", "values"),
    "layout: broadcast": ("op:maximum", "values"),
    "rank: five": ("op:amax", "values"),
    "size: empty": ("op:prod shape:empty", "values"),
    "size: 65,537": ("op:flip", "values"),
    "size: well past 65,536": ("op:sum values:spikes", "values"),
    "size: a few thousand": ("op:vdot values:spikes", "values"),
    "window: ceil_mode": ("op:*.avg_pool2d", "values"),
    "window: groups": ("op:*.conv2d args:window", "values"),
    "special: NaN": ("op:*.relu", "values"),
    "special: a row of -inf": ("op:logsumexp", "values"),
    "special: signed zero": ("op:neg", "values"),
    "special: subnormal": ("op:ceil", "values"),
    "special: scalar": ("op:pow args:scalar", "values"),
    "unstable: overflow": ("op:softmax", "values"),
    "unstable: large mean": ("op:var", "values"),
    "unstable: exponent range": ("op:hypot", "values"),
    "unstable: tiny": ("op:log1p", "values"),
    "vector: tail": ("op:cumsum", "values"),
    "vector: channels": ("op:*.prelu", "values"),
    "inference: mixed dtypes": ("op:atan2", "dtype"),
    "inference: empty dim": ("op:nansum", "shape"),
    "inference: invalid": ("op:mv", "not-raised"),
    "integers: 2^24": ("op:minimum dtype:int64", "values"),
    "integers: 2^53": ("op:argmin dtype:int64", "values"),
    "accumulator": ("op:mean dtype:float16", "values"),
    "aliasing: out": ("op:addcmul variant:out", "values"),
    "aliasing: program": ("suite:graphs op:clone", "values"),
    "work-groups": ("op:dot", "values"),
    "gradient: formula": ("op:tanh", "gradient"),
    "gradient: layout": ("op:sigmoid variant:gradient", "gradient"),
}
REWRITTEN = "sum cumsum mm exp *.gelu mean hypot log_softmax addcmul softmax var sort topk linalg.svd linalg.qr"


def with_context(folder, name):
    (folder / "farm.toml").write_text(f'[backends.cpu]\ncontext = "{CONTEXTS}/{name}.py:enabled"')
    return supervisor("ops", "graphs", config_file=folder / "farm.toml")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with with_context(tmp_path_factory.mktemp("faults"), "faults") as started:
        yield started


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    with with_context(tmp_path_factory.mktemp("rewrites"), "rewrites") as started:
        yield started


@pytest.fixture(scope="module")
def cpu():
    with supervisor("ops") as started:
        yield started


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_standard_run_catches_a_planted_fault(faulty, fault):
    query, reason = FAULTS[fault]
    query += " dtype:float32" * ("dtype:" not in query) + " suite:ops" * ("suite:" not in query)
    found = Counter(result.verdict.reason or result.verdict.status for _, result in results(faulty, query))
    assert found[reason] and found["pass"], found


@pytest.mark.parametrize("depth", ["standard", pytest.param("deep", marks=pytest.mark.slow)])
@pytest.mark.parametrize("op", REWRITTEN.split())
def test_a_legitimate_rewrite_raises_no_alarm(rewritten, op, depth):
    dtypes = "float32,bfloat16" if depth == "standard" else "float32,float16,bfloat16"
    # The rewrites leave these variants to torch, which has faults of its own there.
    found = results(rewritten, f"suite:ops op:{op} dtype:{dtypes} -variant:out,inplace -args:mixed", depth)
    alarms = {case.id: result.verdict.message for case, result in found if result.verdict.status in ("fail", "crash")}
    # They also keep torch's gradient formulas, and that of `var` is wrong for `dim=()`.
    assert {id: text for id, text in alarms.items() if "dim=empty" not in id or "torch's float64" not in text} == {}
    assert sum(result.verdict.status == "pass" for _, result in found) > 0.9 * len(found)


@pytest.mark.slow
def test_each_depth_includes_the_one_before_and_ids_need_no_quoting(cpu):
    quick, standard, deep = (
        listed(cpu, "op:add,*.avg_pool2d dtype:float32,int64", depth) for depth in ("quick", "standard", "deep")
    )
    assert {x.id for x in quick} < {x.id for x in standard} < {x.id for x in deep}
    assert {case.variant for case in quick} == {"plain", "forward"}
    assert len({case.id.lower() for case in deep}) == len(deep)
    assert [case.id for case in deep if not re.fullmatch(r"[\w./+=@-]+", case.id, re.ASCII)] == []


@pytest.mark.slow
def test_deep_crosses_the_axes_in_pairs(cpu):
    cases = listed(cpu, "op:*.group_norm,*.avg_pool3d dtype:float32", "deep")
    pairs = {
        (x.op[14:], *pair) for x in cases for pair in ((x.layout, x.values), (x.layout, x.variant), (x.args, x.layout))
    }
    # OpInfo has no group_norm of rank 4, and so none that could be channels-last.
    assert ("group_norm", "channels_last", "large_mean") in pairs
    assert {("avg_pool3d", "stepped", "out"), ("avg_pool3d", "window", "channels_last_3d")} < pairs
    assert {x.shape for x in cases} == {"sample", "resized", "empty", "rank", "long", "loop"}
    assert {x.rank for x in cases} >= {4, 5, 6, 7, 8}
    assert max(x.size for x in cases) <= 2**19
    assert max(len(str(x.recipe)) for x in cases) < 1024


@pytest.mark.slow
def test_hard_values_stay_within_the_contract(cpu):
    ops = "gather,index_put,scatter,searchsorted,linalg.cholesky,*.nll_loss,*.embedding,floor_divide,long"
    found = results(cpu, f"op:{ops} dtype:float32,int64 -variant:plain -values:squares_*")
    assert len(found) > 800
    assert {case.id: r.verdict.message for case, r in found if r.verdict.status not in ("pass", "unsupported")} == {}


@pytest.mark.slow
def test_a_case_too_large_for_the_memory_limit_is_unsupported(tmp_path):
    (tmp_path / "farm.toml").write_text('[backends.cpu]\nmemory = "1 GiB"')
    with supervisor("ops-huge", config_file=tmp_path / "farm.toml") as started:
        found = results(started, "op:neg,softmax,amax dtype:float16")
    assert len(found) == 3
    assert all(case.size > 2**31 and "GiB" in result.verdict.message for case, result in found)


@pytest.mark.slow
def test_an_index_that_wraps_at_two_to_the_31_is_caught(tmp_path):
    (tmp_path / "wraps.py").write_text(
        f"import sys, torch; sys.path.append({str(CONTEXTS)!r})\nfrom rewriting import Rewrites\n"
        "def wraps(op, x):\n    y = op(x)\n    y.view(-1)[2**31:] = 0\n    return y\n"
        "enabled = Rewrites({torch.ops.aten.neg.default: wraps})"
    )
    # Without huge pages, most of the time goes to page faults.
    settings = 'memory = "7 GiB"\ncontext = "wraps.py:enabled"\nenv.GLIBC_TUNABLES = "glibc.malloc.hugetlb=1"'
    (tmp_path / "farm.toml").write_text(f"[backends.cpu]\n{settings}")
    with supervisor("ops-huge", config_file=tmp_path / "farm.toml", timeout=300) as started:
        found = {case.op: r.verdict.status for case, r in results(started, "op:neg,abs dtype:int8")}
    assert found == {"neg": "fail", "abs": "pass"}


def test_the_sandbox_outlives_what_it_tries():
    def work(attempts):
        return [attempts(x) for x in (lambda: 1, os.abort, lambda: 1 / 0, lambda: signal.raise_signal(signal.SIGSEGV))]

    assert list(map(type, run_in_sandbox(work))) == [int, Crashed, ZeroDivisionError, Crashed]


def test_a_refusal_counts_only_if_what_lies_past_an_input_has_no_say():
    def reads_past_the_end(x):
        if x.untyped_storage().nbytes() == x.nbytes or x.as_strided((5,), (1,))[4]:
            raise RuntimeError("garbage")

    def always_refuses(function):
        model = Call("mine", "float32", function, ())
        operator = SampledOperator(lambda dtype: model, None, {"t4": Sample((torch.ones(4),), {})}, "float32")
        return run_in_sandbox(lambda attempts: Prober(operator, attempts).always_refuses(Mutation("t4", "float32")))

    assert always_refuses(lambda x: x.view(3))
    assert not always_refuses(reads_past_the_end)


def test_a_mutation_survives_as_text():
    mutation = Mutation(
        "t5", "float32", (0,), shapes={0: (2, 3)}, arguments={1: float("inf"), "dim": ()}, layouts={-1: "padded"}
    )
    assert Mutation.loads(mutation.dumps()) == mutation


@given(st.sampled_from(HARD_LAYOUTS), st.lists(st.integers(1, 4), max_size=5))
def test_a_layout_keeps_the_values(layout, shape):
    tensor = InputFiller(tuple(shape), np.random.default_rng(0)).tensor("uniform", torch.complex64)
    if can_have_layout(layout, shape, tensor.dtype):
        made = with_layout(tensor, layout)
        assert made.shape == tensor.shape and (layout in OVERLAPPING or torch.equal(made, tensor))
        assert layout not in OVERLAPPING or 0 in made.stride()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int8, torch.uint64, torch.complex64, torch.bool])
@pytest.mark.parametrize("traits", [Traits(), Traits("exact"), Traits(pointwise=True)])
def test_every_kind_of_values_fills_every_shape(dtype, traits):
    for kind in hard_kinds(dtype, traits):
        for shape in ((), (0, 3), (1,), (3, 1), (2, 3, 4)):
            made = InputFiller(shape, np.random.default_rng(1), (0, 2) if traits.pointwise else None).tensor(
                kind, dtype
            )
            assert (made.shape, made.dtype) == (shape, dtype)
            assert "inf" in kind or "nan" in kind or not dtype.is_floating_point or made.isfinite().all(), kind


def test_two_operands_meet_in_every_pair_of_special_values():
    x, y = (InputFiller((127, 3), np.random.default_rng(0), (n, 2)).tensor("inf", torch.float32) for n in (0, 1))
    assert len({(str(a), str(b)) for a, b in zip(x[:, 0].tolist(), y[:, 2].tolist(), strict=True)}) == 121


def test_the_inputs_of_an_aten_call_do_not_depend_on_earlier_draws():
    call = Call("rrelu", "float32", torch.nn.functional.rrelu, (-torch.ones(9), 0.1, 0.9, True))
    first = as_aten_out(call)
    torch.rand(3)
    second = as_aten_out(call)
    assert len(list(first.tensors())) == 2 and digest(first) == digest(second)
