import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from farm import Call, Promise
from farm.workers.judge.formats import format_of

from .judging import op, outcome, uniform, verdict

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
T = torch.tensor
INF, NAN = math.inf, math.nan


def stepped(x, steps):
    for _ in range(steps):
        x = torch.nextafter(x, x * 2)
    return x


def running_sum(x, dtype):
    return torch.from_numpy(np.cumsum(x.numpy(), dtype=dtype)[-1:]).to(x.dtype)[0]


def test_the_ulp_is_the_smaller_gap_at_a_power_of_two_and_constant_below_normal():
    found = format_of(torch.float32).ulp(np.array([1.0, 1.5, 2.0**-126, 2.0**-140, 0.0]))
    assert found.tolist() == [2.0**-24, 2.0**-23, 2.0**-149, 2.0**-149, 2.0**-149]


def test_structure_comes_first():
    call = op("add", uniform(3), uniform(3))
    assert outcome(call, lambda x, y: (x + y, x)) == "shape"
    assert outcome(call, lambda x, y: (x + y)[None]) == "shape"
    assert outcome(call, lambda x, y: (x + y).double()) == "dtype"
    assert outcome(op("to", uniform(2, 3, 4, 5), memory_format=torch.channels_last), lambda x, **_: x) == "layout"
    assert outcome(op("add", uniform(3), uniform(4)), uniform(3)) == "not-raised"


def test_side_effects():
    assert outcome(op("neg", uniform(3)), lambda x: x.neg_()) == "input-changed"
    norm = op("nn.functional.batch_norm", uniform(4, 3), uniform(3), uniform(3, low=1), training=True)
    assert outcome(norm) == "pass"
    assert outcome(norm, lambda x, mean, var, **kw: F.batch_norm(x, mean.clone(), var.clone(), **kw)) == "values"


def test_integers_are_never_compared_through_floats():
    call = op("add", T([2**53, -(2**63)]), T([1, 0]))
    assert outcome(call) == "pass"
    assert outcome(call, T([2**53, -(2**63)])) == "values"
    assert outcome(call, T([2**53 + 1, 2**63 - 1])) == "values"


def test_data_movement_keeps_every_bit():
    call = op("flip", T([1.0, -0.0, NAN]), (0,))
    assert outcome(call) == "pass"
    assert outcome(call, T([NAN, 0.0, 1.0])) == "values"
    assert outcome(call, lambda x, dims: stepped(x.flip(dims), 1)) == "values"


def test_a_tiny_answer_is_not_zero():
    assert outcome(op("exp", T([-20.0])), T([0.0])) == "values"


def test_poison_in_an_output_means_unwritten():
    poison = torch.full((4,), 0x7F, dtype=torch.uint8).view(torch.float32)
    assert outcome(op("exp", uniform(3)), lambda x: torch.cat([x[:2].exp(), poison])) == "unwritten"


def test_a_pass_keeps_its_error_and_worst_element():
    x = T([0.5, 1.25, 3.0])
    found = verdict(op("exp", x), torch.cat([x[:2].double().exp().float(), stepped(x[2:].double().exp().float(), 3)]))
    assert (found.status, found.rule, found.worst.index, found.worst.inputs) == ("pass", "ulp", (2,), ("3.0",))
    assert 2.5 <= found.ulp <= 3.5
    assert found.error == pytest.approx(found.ulp / 6, rel=1e-3)


def test_overflow_is_scored_from_the_next_power_of_two():
    half = torch.float16
    assert outcome(op("mul", T([300.0], dtype=half), T([300.0], dtype=half)), T([INF], dtype=half)) == "pass"
    assert outcome(op("mul", T([200.0], dtype=half), T([300.0], dtype=half)), T([INF], dtype=half)) == "values"
    assert outcome(op("exp", T([INF])), T([torch.finfo().max])) == "values"


def test_overflow_on_the_way_is_unjudged_only_if_some_order_has_it():
    assert outcome(op("sum", T([3e38, 3e38, -3e38])), T(INF)) == "unjudged"
    assert outcome(op("sum", T([1e38, 1e38, -1e38])), T(INF)) == "values"


def test_widening_keeps_the_function():
    assert verdict(op("eq", T([0.1]), 0.1), T([True])).status == "pass"
    assert outcome(op("nan_to_num", T([INF], dtype=torch.float16))) == "pass"
    assert outcome(op("nn.functional.rms_norm", uniform(8) * 1e-4, (8,))) == "pass"
    assert outcome(op("nextafter", T([1.0]), T([2.0])), T([1.0])) == "values"
    assert outcome(op("linalg.matrix_rank", torch.diag(T([1.0, 1e-9]))), T(1)) == "pass"
    assert outcome(op("as_strided", uniform(12)[2:8], (2, 2), (3, 1), 5)) == "pass"


def test_a_wrong_float64_is_overruled_by_mpmath():
    x = torch.full((8,), 710.0, dtype=torch.float64)
    call = replace(op("cosh", x), function=lambda x: x.exp() / 2)
    assert outcome(call, torch.full_like(x, 1.1169973830808555e308)) == "pass"
    assert outcome(call, torch.full_like(x, INF)) == "values"
    assert outcome(replace(call, precise=None), torch.full_like(x, INF)) == "unjudged"


@pytest.mark.parametrize("dtype", FLOATS)
def test_planted_faults_are_rejected(dtype):
    x = uniform(17, dtype=dtype, low=1)
    assert outcome(op("softmax", x, 0), torch.zeros_like(x)) == "values"
    assert verdict(op("sum", x), x[1:].sum()).status == "fail"
    assert verdict(op("var", x), x.var(correction=0)).status == "fail"
    assert verdict(op("nn.functional.layer_norm", x, (17,)), (x - x.mean()) / x.std()).status == "fail"


def test_a_long_sum_may_accumulate_in_float32_and_no_less():
    same, random = torch.full((65537,), 0.1), uniform(8192, dtype=torch.float16, low=0.25, high=1)
    assert outcome(op("sum", same), running_sum(same, np.float32)) == "pass"
    assert outcome(op("sum", random), running_sum(random, np.float32)) == "pass"
    assert outcome(op("sum", random), running_sum(random, np.float16)) == "values"


def test_an_unstable_variance_is_rejected():
    x = uniform(64, low=4095, high=4097)
    assert verdict(op("var", x, correction=0), (x * x).mean() - x.mean() ** 2).status == "fail"


def test_narrow_intermediates_are_a_matter_of_accuracy():
    a, b = uniform(8, 32), uniform(32, 8, seed=1)
    assert outcome(op("mm", a, b), a.half().float() @ b.half().float()) == "accuracy"
    assert outcome(op("mm", a, b), a[:, 1:] @ b[1:]) == "values"


@pytest.mark.parametrize("dtype", FLOATS)
def test_formulas_may_cancel(dtype):
    x, y = uniform(500, dtype=dtype, low=-6), uniform(500, dtype=dtype, seed=1)
    assert outcome(op("nn.functional.gelu", x), (x.float() / 2 * (1 + (x.float() / 2**0.5).erf())).to(dtype)) == "pass"
    assert outcome(op("add", x, y, alpha=-3.1), x + y * -3.1) == "pass"


def test_ties_may_be_broken_any_way_unless_torch_says_how():
    x = T([2.0, 1.0, 2.0, 1.0])
    ordered = T([1.0, 1.0, 2.0, 2.0])
    assert outcome(op("sort", x), (ordered, T([3, 1, 2, 0]))) == "pass"
    assert outcome(op("sort", x, stable=True), (ordered, T([3, 1, 2, 0]))) == "values"
    assert outcome(op("sort", x), (ordered, T([1, 1, 2, 0]))) == "values"
    assert outcome(op("sort", x), (ordered, T([1, 3, 2, 9]))) == "values"
    assert outcome(op("topk", x, 1), (T([2.0]), T([2]))) == "pass"
    assert outcome(op("topk", x, 1), (T([2.0]), T([1]))) == "values"
    assert outcome(op("argmax", x), T(2)) == "values"


def test_a_decomposition_may_choose_its_signs():
    a = uniform(5, 5)
    u, s, vh = torch.linalg.svd(a)
    assert outcome(op("linalg.svd", a), (-u, s, -vh)) == "pass"
    assert outcome(op("linalg.svd", a), (-u, s, vh)) == "values"
    assert outcome(op("linalg.svd", a), (u * 2, s, vh / 2)) == "values"


def test_random_operators_are_judged_by_range_and_moments():
    normal, dropout = op("randn_like", torch.zeros(50)), op("nn.functional.dropout", uniform(50), p=0.5)
    assert outcome(normal, lambda x: torch.rand(12, 50).sum(0) - 6) == "pass"
    assert outcome(normal, lambda x: torch.randn(50) + 0.4) == "values"
    assert outcome(normal, lambda x: torch.randn(50) * 2) == "values"
    assert outcome(normal, torch.randn(50)) == "values", "it gives the same draw every time"
    assert outcome(dropout) == "pass"
    assert outcome(dropout, lambda x, p: x * (torch.rand(50) > p)) == "values"
    assert outcome(dropout, lambda x, p: 2 * x * (torch.rand(50) > 0.2)) == "values"


def test_a_reference_that_is_random_or_absent_judges_nothing():
    assert outcome(Call("noisy", "float32", lambda x: x + torch.rand(3), (uniform(3),))) == "unjudged"
    assert outcome(Call("narrow", "float32", lambda x: x @ torch.ones(3).float(), (uniform(3),))) == "unjudged"


def test_promises_replace_the_limits():
    x = uniform(20)
    rough = stepped(x.double().exp().float(), 40)
    assert outcome(op("exp", x), rough) == "accuracy"
    assert verdict(op("exp", x), rough, Promise(ulp=64)).rule == "promise"
    assert outcome(op("exp", x), rough, Promise(ulp=64)) == "pass"
    assert outcome(op("exp", x), stepped(x.exp(), 3), Promise(ulp=1)) == "accuracy"
    assert outcome(op("exp", x), x.exp() + 1e-3, Promise(absolute=2e-3)) == "pass"
    assert outcome(op("exp", T([NAN])), T([0.0]), Promise(finite_only=True)) == "unsupported"
    terms = uniform(600, dtype=torch.float16, low=0.25, high=1)
    assert outcome(op("sum", terms), running_sum(terms, np.float16), Promise(accumulator="float16")) == "pass"


def test_flushing_subnormals_needs_a_promise():
    call = op("mul", T([1e-40, 1e-20, 2.0]), T([1e10, -1e-20, 2.0]))
    assert outcome(call, T([0.0, 0.0, 4.0])) == "values"
    assert outcome(call, T([0.0, 0.0, 4.0]), Promise(flushes_subnormals=True)) == "pass"
    assert outcome(call, T([0.0, 0.0, 0.0]), Promise(flushes_subnormals=True)) == "values"


def _alternating():
    return T([4095.0, 4097.0]).repeat(8).reshape(1, 2, 2, 4)


def _program(name, function, *args):
    return Call(name, "float32", function, args)


def _copy_then_scale(a, b):
    a[:] = b[:]
    b.mul_(10)
    return a


def _scale_first(a, b):
    return a.copy_(b.mul_(10))


_EIGHT = torch.arange(8.0).reshape(1, 1, 2, 2, 2)
_HALF_ZEROS = torch.zeros(65536, dtype=torch.float16)
# Bugs of torch 2.13.0, as (call, right, wrong). Neither answer depends on the torch that runs this.
BUGS = {
    "fmod": (
        op("fmod", torch.full((65,), 2.0**100), torch.full((65,), 3 * 2.0**-40)),
        torch.full((65,), 2.0**-40),
        T([NAN] * 64 + [2.0**-40]),
    ),
    "avg_pool3d": (op("nn.functional.avg_pool3d", _EIGHT, 1), _EIGHT, _EIGHT * (_EIGHT < 4)),
    "group_norm": (
        op("nn.functional.group_norm", _alternating().contiguous(memory_format=torch.channels_last), 1),
        (_alternating() - 4096) / math.sqrt(1 + 1e-5),
        (_alternating() - 4096) * 316.2,
    ),
    "log_softmax": (op("log_softmax", _HALF_ZEROS, 0), _HALF_ZEROS - 11.09, _HALF_ZEROS - INF),
    "avg_pool2d": (
        op("nn.functional.avg_pool2d", torch.ones(1, 1, 3, 3), 2, 2, ceil_mode=True),
        torch.ones(1, 1, 2, 2),
        T([[[[1, 0.5], [0.5, 0.25]]]]),
    ),
    "argmax": (_program("argmax", lambda x: (x.t() * 2).argmax(), T([[0.0, 1, 9], [3, 4, 5]])), T(4), T(2)),
    "aliasing": (_program("alias", _copy_then_scale, torch.zeros(3), T([1.0, 2, 3])), _copy_then_scale, _scale_first),
    "remainder": (op("remainder", T([2.0**40, 2] * 32), T([7, INF] * 32)), T([2.0] * 64), T([0, NAN] * 32)),
    "expm1": (op("expm1", torch.full((64,), 2.0**-30)), torch.full((64,), 9.313226e-10), torch.zeros(64)),
    "ldexp": (op("ldexp", T([3.0]).half(), T([20.0])), T([3145728.0]), T([INF]).half()),
    "nansum": (op("nansum", torch.ones(4, 5), dim=()), T(20.0), torch.ones(4, 5)),
    "conv1d": (
        op("nn.functional.conv1d", torch.ones(1, 4, 5), torch.ones(3, 2, 1), groups=2),
        None,
        torch.ones(1, 3, 5),
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_it_knows_the_right_value_of_real_bugs(name):
    call, right, wrong = BUGS[name]
    assert right is None or outcome(call, right) == "pass"
    assert outcome(call, wrong) in ("values", "dtype", "shape", "not-raised")


SEEDS = st.integers(0, 2**31)


@settings(max_examples=60)
@given(
    st.sampled_from(["exp", "sin", "sqrt", "tanh", "erf", "sum", "mean", "cumsum", "softmax"]),
    st.sampled_from(FLOATS),
    SEEDS,
)
def test_the_rounded_right_answer_passes_and_one_wrong_element_fails(name, dtype, seed):
    x = uniform(2 + seed % 40, dtype=dtype, low=0.5, high=3, seed=seed)
    call = op(name, x, *([0] if name in ("cumsum", "softmax") else []))
    right = call.function(x.double(), *call.args[1:]).to(dtype)
    assert verdict(call, right).error <= 1
    wrong = right.clone()
    wrong.view(-1)[seed % wrong.numel()] *= 1 + 300 * torch.finfo().eps if dtype == torch.float32 else 1.1
    found = verdict(call, wrong)
    assert (found.status, found.error > 1) == ("fail", True)


@settings(max_examples=60)
@given(st.integers(2, 20_000), st.sampled_from([-4.0, 1.0]), SEEDS)
def test_any_order_of_summation_passes(length, low, seed):
    x, y = uniform(length, low=low, seed=seed), uniform(length, low=low, seed=seed + 1)
    order = torch.randperm(length, generator=torch.Generator().manual_seed(seed))
    assert outcome(op("sum", x), running_sum(x[order], np.float32)) == "pass"
    assert outcome(op("dot", x, y), running_sum((x * y)[order], np.float32)) == "pass"


@pytest.mark.parametrize("name", ["_batch_norm_with_update", "native_batch_norm"])
def test_running_statistics_may_be_summed_in_float32_in_any_order(name):
    x = T([-2, -0.5, 1, 3]).repeat_interleave(T([16400, 16300, 16500, 16337]))[:, None]
    options = (0.5, 1e-5) if "update" in name else (True, 0.5, 1e-5)
    call = op(name, x, T([1.0]), T([0.0]), T([0.0]), T([1.0]), *options)

    def summed_in(dtype):
        def candidate(x, weight, bias, mean, variance, *options):
            outputs = call.function(x.double(), *(t.double() for t in (weight, bias, mean, variance)), *options)
            mean.copy_(x.double().mean() / 2)
            variance.copy_(0.5 + running_sum((x - x.mean()).square().flatten(), dtype) / 65536 / 2)
            return [y.float() if y.is_floating_point() else y for y in outputs]

        return candidate

    assert outcome(call, summed_in(np.float32)) == "pass"
    assert outcome(call, summed_in(np.float16)) == "values"


def test_noise_leaves_a_polynomial_its_degree():
    x, degree = uniform(16, low=-0.9, high=0.9), torch.full((16,), 8.0)
    call = op("special.chebyshev_polynomial_t", x, degree)
    assert outcome(call) == "pass"
    assert outcome(call, call.function(x, degree - 1)) == "values"


def test_a_formula_that_cancels_in_float64_too_is_still_judged():
    x = torch.cat([torch.linspace(-8.5, -8, 20_000), T([20.0])])
    call = op("nn.functional.gelu", x, approximate="none")
    assert outcome(call, x.relu()) == "pass"
    assert outcome(call, torch.where(x < 0, x / 1000, x)) == "values"


def test_a_quotient_that_rounds_up_to_a_whole_number_may_be_floored_there():
    y = uniform(20_000, low=1, high=2)
    x = y * torch.arange(100_000, 120_000)
    call = op("div.floor_rounding", x, y, rounding_mode="floor")
    assert outcome(call, (x / y).floor()) == "pass"
    assert outcome(op("div.floor_rounding", x + y / 2, y, rounding_mode="floor"), (x / y).round() + 1) == "accuracy"
