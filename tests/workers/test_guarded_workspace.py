"""Guard bands do not disturb an operator that keeps memory between calls."""

from tests.supervised import results, supervisor

SUITE = """
import torch, farm
kept = {}

def workspace(name):
    return kept[name] if name in kept else kept.setdefault(name, torch.empty(16)[:2])

@farm.operator(reference=lambda x: x * 2, inputs=[farm.tensor("n")])
def resizes(x):
    return torch.mul(x, 2, out=workspace("a").resize_(x.shape)).clone()

@farm.operator(reference=lambda x: x * 2, inputs=[farm.tensor("n")])
def lets_out_resize(x):
    return torch.mul(x, 2, out=workspace("b")).clone()
"""


def test_a_workspace_can_still_grow(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    with supervisor(tmp_path / "suite.py") as started:
        found = results(started, depth="quick")
    assert {result.verdict.status for _, result in found} == {"pass"}
    assert max(case.size for case, _ in found) > 1000
