"""A backend with a context is not blamed for the bugs of torch's own kernels."""

import pytest

from tests.command import PLANTED, farm, records
from tests.supervised import results, supervisor

CONTEXT = """
import torch

class enabled(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result.add_(1) if func is torch.triu else result
"""
WRONG_OPERATOR = """
import farm

@farm.operator(reference=lambda x: x + 1, inputs=[farm.tensor(5, low=0, high=1)])
def always_wrong(x):
    return x + 2
"""


@pytest.mark.slow
def test_what_fails_as_on_plain_cpu_is_torchs_and_the_rest_is_the_backends(tmp_path):
    (tmp_path / "mine.py").write_text(CONTEXT)
    (tmp_path / "farm.toml").write_text('[backends.mine]\nkind = "cpu"\ncontext = "mine.py:enabled"')
    farm(tmp_path, "run", "-b", "mine", "-q", "op:tril,triu,fmod,lcm dtype:float32,int64", exits=1)
    findings = records(tmp_path, "findings")
    assert {op for x in findings if not x["known"] for op in x["ops"]} == {"triu"}
    assert all(x["in_torch"] == bool(x["known"]) for x in findings)
    if not any(x["in_torch"] for x in findings):
        pytest.skip("this torch lacks these bugs")
    assert "The bug is torch's" in farm(tmp_path, "findings").stdout


def test_a_users_operator_is_never_torchs(tmp_path):
    (suite := tmp_path / "wrong_suite.py").write_text(WRONG_OPERATOR)
    (tmp_path / "farm.toml").write_text(f'[backends.cpu]\ncontext = "{PLANTED}:wrong"')
    with supervisor(suite, config_file=tmp_path / "farm.toml") as started:
        found = results(started, "op:always_wrong", "quick")
    assert {(result.verdict.status, result.verdict.in_torch) for _, result in found} == {("fail", False)}
