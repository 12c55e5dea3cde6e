"""When the judge itself raises, nobody has looked at the answer, so nothing may be green."""

import pytest

from tests.command import farm, records
from tests.farm.test_pytest_plugin import pytest_output
from tests.repository import Repository

SUITE = """
import farm

def invariants(call, outputs):
    if {breaks} and len(outputs[0]) == 4:
        raise ZeroDivisionError("planted in the judge")
    return outputs

@farm.operator(
    reference=abs,
    cases=dict(three=farm.seeded(3), four=farm.seeded(4)),
    traits=farm.Traits(invariants=invariants),
)
def magnitude(x):
    return x.abs()
"""


def test_the_pytest_plugin_fails_with_the_traceback(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE.format(breaks=True))
    output = pytest_output(tmp_path, "suite.py", "--farm-backend=cpu", exits=1)
    assert "1 failed, 1 passed" in output
    assert "missing: the judge itself failed" in output and "in invariants" in output


@pytest.mark.slow
def test_a_run_and_a_check_are_incomplete(tmp_path):
    repository = Repository(tmp_path)
    repository.commit({"suite.py": SUITE.format(breaks=False)})
    farm(tmp_path, "run", "suite.py", "-b", "cpu", "--name", "before")
    repository.commit({"suite.py": SUITE.format(breaks=True)})
    done = farm(tmp_path, "run", "suite.py", "-b", "cpu", "--exit-zero", exits=3)
    assert "farm results -q status:missing" in done.stdout
    (missing,) = records(tmp_path, "results", "-q", "status:missing")
    assert "Traceback" in missing["log"] and "planted in the judge" in missing["log"]
    farm(tmp_path, "check", "suite.py", "-b", "cpu", "--base", "before", exits=3)
