"""Ordinary pytest tests. `farm run` shards them over backends, and `pytest` runs them as it always did."""

import pytest
import torch


@pytest.fixture(scope="module")
def rows(device):
    return torch.linspace(-4, 4, 96).reshape(8, 12).to(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_softmax_sums_to_one(rows, dtype):
    sums = rows.to(dtype).softmax(-1).sum(-1).cpu()
    torch.testing.assert_close(sums, torch.ones_like(sums))


def test_layer_norm_centres(rows, backend):
    norm = torch.nn.functional.layer_norm
    if backend == "inductor":
        norm = torch.compile(norm)
    assert norm(rows, (12,)).mean(-1).abs().max().item() < 1e-5
