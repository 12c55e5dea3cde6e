"""The worked example in docs/judge.md has the numbers that the judge really computes."""

import pytest
import torch

from farm.workers.judge.budget import Budget
from tests.command import ROOT
from tests.workers.judging import op, verdict

PAGE = (ROOT / "docs/judge.md").read_text()
X = torch.tensor([1000, 0.1, -1000])


def added_from_the_left(accumulator):
    first, second, third = X.to(getattr(torch, accumulator))
    return (first + second + third).float()


@pytest.mark.parametrize("accumulator", ["float32", "float16"])
def test_each_row_of_the_table(accumulator, monkeypatch):
    allowances, seen = Budget.allowances, []

    def recording(budget):
        seen.append((budget._movements[0].item(), allowances(budget)[0].item()))
        return allowances(budget)

    monkeypatch.setattr(Budget, "allowances", recording)
    answer = added_from_the_left(accumulator)
    found = verdict(op("sum", X), answer)
    off, (moved, allowed) = abs(answer.item() - X.double().sum().item()), seen[-1]
    figures = f"{answer.item():.6g} | {off:.2e} | {moved:.2e} | {allowed:.2e} | {found.error:.3g}"
    assert f"| {accumulator} | {figures} | `{found.status}` |" in PAGE
    assert found.error == pytest.approx(off / allowed)


def test_the_right_answer_is_thousands_of_ulp_off():
    assert f"is {verdict(op('sum', X), added_from_the_left('float32')).ulp:,.0f} ULP off and still right" in PAGE
