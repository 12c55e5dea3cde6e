"""Shrinking and scripts, for each kind of failure. The farm has run each script that it returns."""

import ast
import contextlib
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from farm.model import Verdict, Worker
from farm.model.protocol import Repro
from farm.report.bug_report import bug_report
from farm.suites.generate.layouts import HARD_LAYOUTS, can_have_layout, with_layout
from farm.suites.generate.values import InputFiller
from farm.workers.judge.error_location import describe_location
from farm.workers.repro.literals import comment, keyword_argument, tensor_lines
from farm.workers.tensors import bits_differ
from tests.command import PLANTED, ROOT
from tests.supervised import listed, results, supervisor

CONTEXTS = ROOT / "tests/data/contexts"
FAULTY_KERNELS = ROOT / "tests/data/faulty/faulty_suite.py"


def run(script, folder):
    (folder / "script.py").write_text(script)
    return subprocess.run([sys.executable, "-I", "script.py"], cwd=folder, capture_output=True, text=True)


def reproduced(started, query, reason, budget=20):
    """The largest case that fails so, and what came of it."""
    failing = [case for case, r in results(started, query) if (r.verdict.reason or r.verdict.status) == reason]
    case = max(failing, key=lambda case: case.size)
    repro = started.reproduce(case, budget)
    assert repro.script, repro
    assert (repro.verdict.reason or repro.verdict.status) == reason
    return case, repro


@contextlib.contextmanager
def with_context(folder, context, *suites, **more):
    (folder / "farm.toml").write_text(f'[backends.cpu]\ncontext = "{context}"\nenv.MARKER = "{folder}/marker"')
    with supervisor(*suites, config_file=folder / "farm.toml", **more) as started:
        yield started


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with with_context(tmp_path_factory.mktemp("repro"), f"{CONTEXTS}/faults.py:enabled", "ops", "graphs") as started:
        yield started


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "reason", "in_script"),
    [
        ("op:hypot", "values", r"torch\.full\(\(\)"),
        ("op:cumsum size<5000", "values", r"full\(\((1, )?17,?\)"),
        ("op:flip", "values", "65536"),
        ("op:sub", "out-of-bounds", "out=out"),
        ("op:atan2", "dtype", "x.dtype"),
        ("op:mv", "not-raised", "expected an error"),
        ("op:sigmoid variant:gradient", "gradient", "g0_memory"),
        ("op:mul variant:inplace", "values", r"x0\.mul_"),
        ("op:*.adaptive_avg_pool2d", "values", "channels_last|as_strided"),
        ("op:neg values:zeros", "values", r"repr\(observed\)"),
        ("suite:graphs op:clone", "values", r"def f\(x0\):\n(.*neg_\(\)\n)?.*clone\(.*\)\n.*\n    return \w+,\n"),
    ],
)
def test_a_script_is_small_and_passes_once_the_fault_is_gone(faulty, tmp_path, query, reason, in_script):
    _, repro = reproduced(faulty, query + " dtype:float32" + " suite:ops" * ("suite" not in query), reason)
    assert re.search(in_script, repro.script), repro.script
    assert len(repro.script.splitlines()) <= 30 and len(repro.script) < 1500
    assert run(re.sub(r"with runpy.*", "if True:", repro.script), tmp_path).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(("action", "status"), [("os.abort()", "crash"), ("time.sleep(99)", "timeout")])
def test_crashes_and_hangs_shrink_too(tmp_path, action, status):
    (tmp_path / "mine.py").write_text(
        f"import os, sys, time, torch; sys.path.append({str(CONTEXTS)!r})\nfrom rewriting import Rewrites\n"
        f"enabled = Rewrites({{torch.ops.aten.sin.default: lambda op, x: {action} if x.numel() > 2 else op(x)}})"
    )
    with with_context(tmp_path, "mine.py:enabled", "ops", timeout=0.4) as started:
        (case,) = listed(started, "op:sin dtype:float32 variant:plain")
        repro = started.reproduce(case, 40)
    assert repro.verdict.status == status and case.size == 400
    assert re.search(r"x0 = torch.full\(\((3,|2, 2)\), 0.0\)", repro.script), repro.script


@pytest.mark.slow
def test_an_error_and_an_operator_of_the_users_get_scripts(tmp_path):
    with with_context(tmp_path, f"{PLANTED}:raises", "ops") as started:
        assert (
            "RuntimeError planted" in reproduced(started, "op:mul dtype:float32 variant:plain", "raised", 3)[1].output
        )
    with supervisor(CONTEXTS / "operator_suite.py") as started:
        _, repro = reproduced(started, "op:halves_its_gradient size<400", "gradient")
    assert "['halves_its_gradient'].function" in repro.script and "1 of 1 elements" in repro.script


@pytest.fixture(scope="module")
def opencl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "farm.toml").write_text("[backends.opencl]\noclgrind = false")
    with supervisor(FAULTY_KERNELS, backend="opencl", config_file=folder / "farm.toml") as started:
        yield started


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        ("overrun", "out-of-bounds"),
        ("dropped_tail", "unwritten"),
        ("clobbered_input", "input-changed"),
        ("softmax_overflow", "values"),
    ],
)
def test_a_kernels_script_needs_only_numpy_and_the_binding(opencl, kernel, reason):
    _, repro = reproduced(opencl, f"op:{kernel}.faulty size<300", reason, budget=5)
    imported = {
        x.name for node in ast.walk(ast.parse(repro.script)) if isinstance(node, ast.Import) for x in node.names
    }
    assert imported - set(sys.stdlib_module_names) == {"numpy", "pyopencl"}
    assert repro.steps and "observed" in repro.output


@given(st.text())
def test_text_in_a_script_stays_a_comment(text):
    assert ast.parse(f"{comment('coding: rot13 ' + text)}\n".encode()).body == []


@given(st.text() | st.sampled_from(["dim", "lambda", "a=print(), b", "\ufb01"]))
def test_a_keyword_in_a_script_keeps_its_name(name):
    assert eval(f"dict({keyword_argument(name, '1')})") == {name: 1}


def test_text_in_a_report_cannot_leave_its_quotation():
    verdict = Verdict("fail", "```\n@everyone <b>", "values")
    report = bug_report("s/`op`/float32/x", "cpu", Repro(verdict, "print('````')", "@all"), Worker("cpu", "host"))
    outside = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", report, flags=re.DOTALL)
    assert "@" not in outside and "<" not in outside and "`" not in outside


@given(
    st.sampled_from(HARD_LAYOUTS),
    st.lists(st.integers(1, 5), max_size=4),
    st.sampled_from(["uniform", "range", "inf_fill", "constant"]),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float64]),
)
def test_a_tensor_in_a_script_has_the_same_bits_and_strides(layout, shape, kind, dtype):
    tensor = InputFiller(tuple(shape), np.random.default_rng(0)).tensor(kind, dtype)
    tensor = with_layout(tensor, layout) if can_have_layout(layout, shape, dtype) else tensor
    namespace = {}
    exec("\n".join(["import base64, torch, zlib", *tensor_lines("x", tensor, "cpu")]), namespace)
    assert not bits_differ(namespace["x"], tensor)
    assert namespace["x"].stride() == tensor.stride()


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.s_[:], "everywhere"),
        (np.s_[:, 2], "only channel 2 of dimension 1"),
        (np.s_[..., 16:], "the tail: the last 3 of 19 along dimension 2"),
        (np.s_[..., 1::2], "one index in 2 along dimension 2, from 1"),
        (np.s_[-1, -1, -1], "the last element"),
    ],
)
def test_it_says_where_the_errors_lie(index, words):
    failing = np.zeros((3, 4, 19), bool)
    failing[index] = True
    assert describe_location(failing.ravel(), failing.shape) == words


@pytest.mark.slow
def test_a_script_sets_variables_that_python_reads_only_when_it_starts(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/only_on_the_path.py").write_text(PLANTED.read_text())
    (tmp_path / "farm.toml").write_text('[backends.cpu]\ncontext = "only_on_the_path:wrong"\nenv.PYTHONPATH = "lib"')
    monkeypatch.chdir(tmp_path)
    with supervisor(CONTEXTS / "tiny_suite.py", config_file=tmp_path / "farm.toml") as started:
        _, repro = reproduced(started, "op:mul", "values", budget=0)
    done = run(repro.script, tmp_path / "lib")
    assert (done.returncode, "observed" in done.stdout, done.stderr) == (1, True, "")
