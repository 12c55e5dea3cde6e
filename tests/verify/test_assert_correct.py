"""`farm.assert_correct`."""

import re

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from torch import nn

import farm
from tests.workers.judging import uniform

X = uniform(8, 300)


def softmax(x):
    return x.softmax(-1)


def test_a_right_answer_passes_and_zeros_do_not():
    x = uniform(1, 500_000, low=0, high=1)
    farm.assert_correct(x.exp() / x.exp().sum(), softmax, x)
    torch.testing.assert_close(torch.zeros_like(x), softmax(x))
    with pytest.raises(AssertionError, match="500000 of 500000 elements"):
        farm.assert_correct(torch.zeros_like(x), softmax, x)


def test_the_message_has_the_worst_element_and_what_was_allowed():
    wrong = softmax(X)
    wrong[2, 7] *= 1.001
    with pytest.raises(AssertionError) as caught:
        farm.assert_correct(wrong, torch.softmax, X, dim=-1)
    expected, got, allowed = re.search(
        r"at \[2, 7\] expected (\S+), got (\S+), and ±(\S+) was", str(caught.value)
    ).groups()
    assert (float(expected), float(got)) == (softmax(X.double())[2, 7].item(), wrong[2, 7].item())
    assert 0 < float(allowed) < float(expected) / 10_000


@pytest.mark.parametrize(
    ("actual", "words"), [(X[:1], "expected shape"), (X.double(), "expected float32"), ((X, X), "expected 1 outputs")]
)
def test_structure_counts(actual, words):
    with pytest.raises(AssertionError, match=words):
        farm.assert_correct(actual, torch.clone, X)


def test_a_module_is_left_as_it_was_and_so_is_the_random_state():
    module = nn.Sequential(nn.Linear(300, 5), nn.BatchNorm1d(5))
    actual, state = module(X), torch.get_rng_state()
    before = {name: x.clone() for name, x in module.state_dict().items()}
    farm.assert_correct(actual, module, X)
    with pytest.raises(AssertionError):
        farm.assert_correct(actual * 1.001, module, X)
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state()) and torch.get_default_dtype() == torch.float32


def test_a_reference_may_close_over_weights_and_name_its_dtypes():
    x, weight = X.half(), uniform(300, 4).half()

    def reference(x):
        return (x.float() @ weight.to(torch.float32) + torch.zeros(4, dtype=torch.float32)).half()

    with torch.inference_mode():
        farm.assert_correct((x.double() @ weight.double()).half(), reference, x.clone())
    in_half = torch.from_numpy((x[:, :, None] * weight).numpy().cumsum(1)[:, -1])
    with pytest.raises(AssertionError):
        farm.assert_correct(in_half, reference, x)


def test_a_narrower_dtype_in_a_reference_is_part_of_the_function():
    def quantise(x):
        return x.bfloat16().float()

    farm.assert_correct(quantise(X), quantise, X)
    with pytest.raises(AssertionError):
        farm.assert_correct(X, quantise, X)


def test_attention_may_round_its_weights_as_flash_attention_does():
    q, k, v = (uniform(1, 2, 64, 16, dtype=torch.bfloat16, low=-1, high=1, seed=n) for n in range(3))

    def flash(scale):
        scores = q.float() @ k.float().mT * scale
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        return (weights.bfloat16().float() @ v.float() / weights.sum(-1, keepdim=True)).bfloat16()

    farm.assert_correct(flash(1 / 4), F.scaled_dot_product_attention, q, k, v)
    with pytest.raises(AssertionError):
        farm.assert_correct(flash(1 / 3.5), F.scaled_dot_product_attention, q, k, v)


def test_a_reference_may_leave_torch():
    def reference(x):
        return scipy.special.softmax(np.asarray(x), -1)

    farm.assert_correct(softmax(X).numpy(), reference, X)
    with pytest.raises(AssertionError):
        farm.assert_correct(softmax(X) * 1.0001, reference, X)


@pytest.mark.parametrize(
    ("reference", "argument", "words"),
    [
        (F.dropout, X, "random"),
        (torch.exp, torch.ones(1).expand(2**30), "the limit"),
        (lambda x: x @ x, X, "does not run"),
        (np.exp, X.numpy(), "NumPy array"),
    ],
)
def test_it_says_when_it_cannot_tell(reference, argument, words):
    with pytest.raises(farm.Unjudgeable, match=words):
        farm.assert_correct(X, reference, argument)


def test_no_answer_is_not_a_right_answer():
    with pytest.raises(farm.Unjudgeable, match="returns nothing"):
        farm.assert_correct(None, lambda x: x.__setitem__(0, 1), X)


def test_the_default_device_does_not_matter():
    actual = softmax(X)
    with torch.device("meta"):
        farm.assert_correct(actual, lambda x: softmax(x + torch.zeros(300)), X)


def test_an_expected_tensor_is_not_taken_for_a_reference():
    with pytest.raises(TypeError, match="reference function"):
        farm.assert_correct(X, X)


@pytest.mark.parametrize("reference", [torch.relu, torch.relu_])
@pytest.mark.parametrize("kernel", [torch.zero_, lambda x: (x.numpy().fill(0), x[:])[1], lambda x: x.fill_(-1)])
def test_an_argument_that_holds_the_answer_is_not_trusted(kernel, reference):
    with pytest.raises(farm.Unjudgeable, match="Give the kernel a copy"):
        farm.assert_correct(kernel(x := X.clone()), reference, x)


def test_a_view_may_be_the_answer_and_so_may_a_copy_that_was_overwritten():
    farm.assert_correct(X.T, torch.t, X)
    farm.assert_correct(X.clone().relu_(), torch.relu_, X)
