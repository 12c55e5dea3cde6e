"""Making a variant of a call leaves the call's tensors alone, because cases share them."""

from dataclasses import replace

import pytest
import torch

from farm import Call, Unjudgeable
from farm.suites.generate.variants import as_aten_out
from farm.workers.tensors import digest


@pytest.fixture
def batch_norm():
    x, mean, variance = torch.arange(12.0).view(4, 3), torch.zeros(6)[::2], torch.ones(3)
    return Call(
        "native_batch_norm", "float32", torch.native_batch_norm, (x, None, None, mean, variance, True, 0.5, 1.0)
    )


def test_finding_the_aten_op_leaves_running_statistics_as_they_were(batch_norm):
    before = digest(batch_norm)
    first, second = as_aten_out(batch_norm), as_aten_out(batch_norm)
    assert digest(batch_norm) == digest(first) == digest(second) == before
    assert first.args[3].stride() == (2,)


def test_a_call_with_no_single_aten_op_keeps_its_inputs_too(batch_norm):
    before = digest(batch_norm)
    with pytest.raises(Unjudgeable):
        as_aten_out(replace(batch_norm, function=lambda *args: torch.native_batch_norm(*args)[0] + 1))
    assert digest(batch_norm) == before
