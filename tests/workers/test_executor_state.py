"""An executor is a fair place for a user's test, and its log keeps what tells of a crash."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.report.findings import _excerpt
from farm.workers.process.output import TAIL_BYTES, Output
from farm.workers.process.wire import END_OF_OUTPUT
from tests.supervised import results, supervisor

TESTS = """
import ctypes
import torch

def test_export():
    assert torch.export.export(torch.nn.ReLU(), (torch.ones(3),)).module()(-torch.ones(3)).sum() == 0

def test_cudnn_flags():
    with torch.backends.cudnn.flags(enabled=False):
        assert not torch.backends.cudnn.enabled

def test_switches():
    torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    assert torch.get_float32_matmul_precision() == "highest"

def where_it_crashes():
    ctypes.string_at(0)

def descend(depth):
    descend(depth - 1) if depth else where_it_crashes()

def test_deep_crash():
    print(*range(5000), sep=chr(10))
    descend(90)
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    (file := tmp_path_factory.mktemp("state") / "test_state.py").write_text(TESTS)
    # Importing the `ops` suite imports torch's own test helpers, which change its settings.
    with supervisor(file, "ops") as started:
        return {case.op.rpartition(".")[2]: result for case, result in results(started, "variant:test op:*test_*")}


@pytest.mark.parametrize("name", ["test_export", "test_cudnn_flags", "test_switches"])
def test_what_passes_under_pytest_passes_in_an_executor(found, name):
    assert found[name].verdict.status == "pass", found[name].verdict.message


def test_a_crash_deep_in_a_stack_shows_its_innermost_frames(found):
    crash = found["test_deep_crash"]
    assert crash.verdict.status == "crash"
    shown = "\n".join(_excerpt(crash.log))
    assert "in where_it_crashes" in shown and "Segmentation fault" in shown


@given(st.integers(0, 3000), st.integers(0, 1000), st.integers(1, 9000))
def test_the_top_of_a_stack_survives_however_the_output_is_cut_up(noise, frames, size):
    stack = b"assertion failed\nStack (most recent call first):\n  innermost\n" + b"  an outer frame\n" * frames
    stream, output = b"noise\n" * noise + stack + b"the end" + END_OF_OUTPUT + b"next", Output()
    for start in range(0, len(stream), size):
        output.add(stream[start : start + size])
    log = output.take()
    assert "assertion failed\nStack (most recent call first):\n  innermost\n" in log
    assert len(log) < 4 * TAIL_BYTES
    assert output.take() == "next"
