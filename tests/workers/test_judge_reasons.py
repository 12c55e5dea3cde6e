"""`accuracy` can be accepted wholesale, so it must never be the reason of a large error."""

import pytest
import torch
import torch.nn.functional as F

from farm import Call

from .judging import op, outcome, uniform


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("values", ["equal", "positive", "signed"])
@pytest.mark.parametrize("kept", [0.03, 0.5, 0.8])
def test_a_sum_that_drops_terms_is_wrong(dtype, values, kept):
    x = uniform(2, 65_537, dtype=dtype, low={"equal": 0.5, "positive": 0.25, "signed": -0.5}[values], high=0.5)
    assert outcome(op("sum", x, 1), x[:, : int(kept * 65_537)].sum(1)) == "values"


def test_a_float32_sum_that_drops_one_term_in_fifty_is_wrong():
    x = uniform(65_537, low=0.25, high=1)
    assert outcome(op("sum", x), x[65_537 // 50 :].sum()) == "values"


def _model(x, weights, narrow=torch.float32):
    for weight in weights:
        x = F.layer_norm(x.to(narrow).to(x.dtype) @ weight.to(narrow).to(x.dtype), x.shape[-1:]).tanh()
    return x


def test_a_deep_model_that_is_off_by_a_tenth_is_wrong_and_one_in_float16_is_inaccurate():
    x, weights = uniform(4, 256), [uniform(256, 256, seed=n + 1) for n in range(6)]
    call = Call("model", "float32", lambda x, weights: _model(x, weights, x.dtype), (x, weights))
    wrong = _model(x, weights)
    wrong.view(-1)[(wrong - 0.27).abs().argmin()] += 0.1
    assert outcome(call, wrong) == "values"
    assert outcome(call, _model(x, weights, torch.float16)) == "accuracy"


def test_losing_a_whole_subnormal_answer_is_wrong():
    x = torch.tensor([2.0**-20], dtype=torch.float16)
    assert outcome(op("sin", x), torch.zeros_like(x)) == "values"
