"""The sizes, layouts and values that a declared operator gets."""

import pytest
import torch

import farm
from farm.suites.declared import DeclaredSuite
from tests.workers.judging import verdict


def calls(function, depth, reference=lambda x: x.sum(-1), dtype="float32", **bounds):
    declare = farm.operator(
        reference=reference, inputs=[farm.tensor("rows", "cols", **bounds)], dtypes=[dtype], name="mine"
    )
    suite = DeclaredSuite("suite", [declare(function)])
    return [(case, suite.inflate(case, 0)) for case in suite.cases(suite.groups()[0], depth, bool)]


def fails(pairs, least_columns=0):
    return any(verdict(call).status == "fail" for _, call in pairs if call.args[0].shape[-1] >= least_columns)


def through(index_type):
    return lambda x: x[:, torch.arange(x.shape[1]).to(index_type).long()].sum(-1)


def without(column, below=2**31):
    return lambda x: x.double().sum(-1).sub(x[:, column] if column < x.shape[1] < below else 0).to(x.dtype)


FAULTS = {
    "a 16-bit index": through(torch.uint16),
    "a signed 16-bit index": through(torch.int16),
    "one element at 65,536": without(65_536),
    "one element at 8,192, on a path for middling sizes": without(8192, below=16_384),
    "one element at 2,047, on a path for middling sizes": without(2047, below=4000),
    "a limit of 100,000": lambda x: x[:, :100_000].sum(-1),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("dtype", "low"), [("float32", None), ("float32", 0), ("bfloat16", None)])
def test_standard_catches_a_sum_that_goes_wrong_past_a_threshold(fault, dtype, low):
    pairs = calls(FAULTS[fault], "standard", dtype=dtype, low=low)
    assert fails([pair for pair in pairs if pair[0].values == "spikes"], least_columns=2000)


@pytest.mark.parametrize(
    ("reference", "function"),
    [
        (lambda x: x.sum(-1), lambda x: torch.from_numpy(x.numpy().cumsum(-1)[:, -1])),
        (lambda x: x.square().sum(-1), lambda x: torch.from_numpy(x.square().numpy().cumsum(-1)[:, -1])),
        (lambda x: x.softmax(-1), lambda x: x.exp() / torch.from_numpy(x.exp().numpy().cumsum(-1)[:, -1:])),
    ],
)
def test_spikes_raise_no_alarm_over_a_sum_that_adds_one_term_at_a_time(reference, function):
    found = [verdict(call) for case, call in calls(function, "standard", reference) if case.values == "spikes"]
    assert {each.status for each in found} == {"pass"}


def test_quick_has_strided_inputs_and_long_ones():
    pairs = calls(lambda x: x.sum(-1), "quick")
    assert {"transposed", "stepped"} <= {case.layout for case, _ in pairs}
    assert all(max(call.args[0].shape[dim] for _, call in pairs) > 4096 for dim in (0, 1))


def test_each_depth_includes_the_one_before():
    operator = farm.operator(reference=torch.mul, inputs=[farm.tensor(..., "n"), farm.choice(2, 3, 5)])(torch.mul)
    suite = DeclaredSuite("suite", [operator])
    quick, standard, deep = (set(suite.cases(suite.groups()[0], x, bool)) for x in ("quick", "standard", "deep"))
    assert quick < standard < deep


@pytest.mark.parametrize(("low", "high"), [(0, None), (None, 0), (-1, 3), (20, 21), (100, None)])
def test_spikes_stay_within_a_declared_range(low, high):
    pairs = calls(torch.neg, "quick", torch.neg, "float16", low=low, high=high)
    values = torch.cat([call.args[0].flatten() for case, call in pairs if case.values == "spikes"])
    assert (low is None or values.min() >= low) and (high is None or values.max() < high)
    assert len(values.unique()) > 10
