"""Torch's operators on the kernel library: the lowering in this process, and its kernels on a real OpenCL driver."""

import ast
import contextlib
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch

import farm
from farm.workers.evaluate import evaluate
from farm.workers.lowering import CpuLeaves, leaf_names
from tests.conftest import need
from tests.supervised import results, supervisor

X = torch.linspace(-2, 3, 12).view(3, 4)
# A driver that computes the sine for tanh, and the cube root for the square root.
BROKEN_DRIVER = """
[backends.opencl]
env.POCL_EXTRA_BUILD_FLAGS = "-D_cl_tanh=_cl_sin -D_cl_sqrt=_cl_cbrt"
"""


def call_of(function, *args):
    return farm.Call("mine", "float32", function, args or (X,))


def lowered(function, *args):
    return CpuLeaves().run(call_of(function, *args), contextlib.nullcontext)


def test_the_host_never_holds_a_value():
    seen = []

    def spying(x):
        y = x.exp()
        seen.extend([x.flatten().tolist(), y.flatten().tolist()])
        return y

    (output,) = lowered(spying).outputs
    assert torch.equal(output, X.exp())
    assert seen == [[0] * 12] * 2


def test_a_write_through_a_view_reaches_its_base_and_the_other_views():
    def program(x):
        column = x[:, 1]
        x.t()[1:3].mul_(2)
        return column + 1, (x > 0).view(torch.int8) - 1

    assert evaluate(call_of(program), CpuLeaves()).status == "pass"
    assert torch.equal(lowered(program).inputs[0], X * torch.tensor([1, 2, 2, 1]))


def test_a_storage_that_grows_keeps_its_values():
    (output,) = lowered(lambda x: (x + 1).resize_(20)[:12] * 1).outputs
    assert torch.equal(output, X.flatten() + 1)


def test_a_call_that_launches_nothing_is_not_a_pass():
    assert evaluate(call_of(lambda x: x.t()[1:]), CpuLeaves()).status == "bypassed"


@pytest.mark.parametrize(
    ("function", "missing"),
    [
        (torch.digamma, "digamma"),
        (torch.Tensor.digamma_, "digamma"),
        (lambda x: torch.special.zeta(x, 2), "special_zeta"),
        (lambda x: x.clone().bernoulli_(), "bernoulli_"),
        (torch.linalg.pinv, "_linalg_svd"),
    ],
)
def test_a_missing_leaf_is_named(function, missing):
    verdict = evaluate(call_of(function), CpuLeaves())
    assert (verdict.status, verdict.message) == ("unsupported", f"the kernel library has no aten::{missing}")


def test_a_call_of_too_many_ops_is_refused():
    verdict = evaluate(call_of(lambda x: [x.neg() for _ in range(2001)]), CpuLeaves())
    assert (verdict.status, verdict.message) == ("unsupported", "it decomposes into over 2,000 ops, the limit")


@pytest.fixture(scope="module")
def opencl():
    with supervisor("ops", "graphs", backend="opencl") as started:
        yield started


def not_passed(pairs):
    return {case.id: result.verdict for case, result in pairs if result.verdict.status != "pass"}


@pytest.mark.slow
def test_over_four_hundred_operators_are_judged_and_every_leaf_is_right(opencl):
    pairs = results(opencl, "suite:ops dtype:float32,int8 variant:plain", "quick")
    assert {x.verdict.status for _, x in pairs} <= {"pass", "unsupported", "bypassed", "unjudged"}, not_passed(pairs)
    passed = [(case, result) for case, result in pairs if result.verdict.status == "pass"]
    assert len({case.op for case, _ in passed}) > 450
    assert not [case.id for case, x in pairs if case.dtype == "float32" and "without the device" in x.verdict.message]
    reached = {name.partition(".")[0] for _, result in passed for name in result.aten}
    unreached = {name.partition(".")[0] for name in leaf_names()} - reached
    assert all(name.endswith("_backward") for name in unreached), unreached


@pytest.mark.slow
def test_gradients_out_and_in_place_calls_run_on_the_device(opencl):
    ops = "exp,cumsum,index_put,linalg.det,nn.functional.conv_transpose1d,nn.functional.adaptive_avg_pool1d"
    pairs = results(opencl, f"suite:ops op:{ops} dtype:float32 variant:gradient,out,inplace size<2000")
    statuses = Counter((case.variant, result.verdict.status) for case, result in pairs)
    assert set(statuses) == {("gradient", "pass"), ("out", "pass"), ("inplace", "pass")}, not_passed(pairs)


def test_programs_run_on_the_device(opencl):
    pairs = results(opencl, "suite:graphs dtype:int64", "quick")
    # A program may mix in a dtype that the kernel library lacks.
    others = not_passed(pairs).values()
    assert len(pairs) - len(others) > 50 and all("has no float64" in x.message for x in others), others


@pytest.mark.slow
def test_the_integer_leaves_are_clean_on_oclgrind(tmp_path):
    need(shutil.which("oclgrind"), "Oclgrind")
    (tmp_path / "farm.toml").write_text('[backends.opencl]\ndevice = "oclgrind"')
    with supervisor("ops", backend="opencl", config_file=tmp_path / "farm.toml") as started:
        pairs = results(started, "op:gcd,nonzero dtype:int64 variant:plain", "quick")
    assert {case.op for case, _ in pairs} == {"gcd", "nonzero"} and not not_passed(pairs)


@pytest.mark.slow
def test_an_overflow_in_torchs_decomposition_is_not_the_drivers_failure(opencl):
    pairs = results(opencl, "op:nn.functional.soft_margin_loss dtype:float32 variant:forward")
    assert "fail" not in {result.verdict.status for _, result in pairs}
    assert any("it fails without the device too" in result.verdict.message for _, result in pairs)


@pytest.mark.slow
def test_a_fault_of_the_driver_fails_and_gets_a_script_without_torch(tmp_path):
    (tmp_path / "farm.toml").write_text(BROKEN_DRIVER)
    with supervisor("ops", backend="opencl", config_file=tmp_path / "farm.toml") as started:
        pairs = results(
            started, "op:neg,nn.functional.tanhshrink,nn.functional.pdist dtype:float32 variant:plain size<30"
        )
        failing = {case.op: case for case, result in pairs if result.verdict.status == "fail"}
        assert set(failing) == {"nn.functional.tanhshrink", "nn.functional.pdist"}
        # This one reads a buffer on its way, to count the pairs of rows.
        script = started.reproduce(failing["nn.functional.pdist"], 0).script
    imported = {x.name for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import) for x in node.names}
    assert imported - set(sys.stdlib_module_names) == {"numpy", "pyopencl"}
    (tmp_path / "script.py").write_text(script.replace("=_cl_cbrt", "_is_right=1"))
    assert subprocess.run([sys.executable, "script.py"], cwd=tmp_path).returncode == 0
