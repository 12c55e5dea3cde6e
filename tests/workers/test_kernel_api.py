"""`farm.kernel` as authors use it, and misuse it, on a real OpenCL driver."""

import textwrap
from collections import defaultdict
from pathlib import Path

import pytest

from tests.supervised import listed, results, supervisor

SUITE = Path(__file__).parents[1] / "data/api/api_suite.py"
FEATURES = """
    any_dtype_and_rank struct_and_null local_memory_and_two_outputs three_dimensions in_place packed
    two_launches_and_one_buffer_twice in_place_reference one_arena any_layout indices promised fast_math named_outputs
"""


@pytest.fixture(scope="module")
def api():
    found = defaultdict(list)
    with supervisor(SUITE, backend="opencl") as started:
        for case, result in results(started, "size<300"):
            found[case.op].append((case, result))
    return found


def verdicts(pairs):
    return {(result.verdict.reason or result.verdict.status, result.verdict.message) for _, result in pairs}


@pytest.mark.parametrize("name", FEATURES.split())
def test_a_feature_works(api, name):
    assert verdicts(api[name]) == {("pass", "")}


def test_the_sweep_covers_what_is_declared(api):
    def axis(name, key):
        return {getattr(case, key) for case, _ in api[name]}

    assert axis("any_dtype_and_rank", "dtype") == {"float32", "float64", "int32", "int64"}
    assert axis("any_dtype_and_rank", "rank") == {1, 3}
    assert axis("any_layout", "layout") == {"contiguous", "offset", "misaligned", "transposed", "stepped", "broadcast"}
    assert axis("in_place", "layout") == {"contiguous"}
    assert axis("in_place", "values") == {"uniform", "large", "large_mean", "wide", "same_sign", "special"}
    assert min(axis("in_place", "size")) == 1


def test_a_result_shows_its_promise(api):
    assert {result.promise for _, result in api["promised"]} == {"ulp=200"}
    assert all("ulp=8192" in result.promise for _, result in api["fast_math"])
    assert {reason for reason, _ in verdicts(api["unpromised"])} == {"accuracy"}


def test_what_a_kernel_does_not_take_is_unsupported_with_why(api):
    assert verdicts(api["needs_extension"]) == {
        ("unsupported", "kernel needs_extension needs cl_none, which the device lacks")
    }
    assert verdicts(api["other_language"]) == {("unsupported", "kernel other_language has no opencl source")}
    assert {status for status, _ in verdicts(api["torch_mul"])} == {"pass", "unsupported"}
    assert verdicts([pair for pair in api["torch_mul"] if pair[0].variant != "forward"]) == {
        ("pass", ""),
        ("unsupported", "it does not broadcast"),
        ("unsupported", "kernel torch_mul takes no empty tensors"),
        ("unsupported", "kernel torch_mul takes the ranks 1, 2, 3, not 0"),
    }


@pytest.mark.slow
def test_on_cpu_the_reference_runs_and_each_depth_includes_the_last():
    with supervisor(SUITE, seed=5) as started:
        assert verdicts(results(started, depth="quick")) == {("pass", "")}
        quick, standard, deep = ({x.id: x for x in listed(started, depth=d)} for d in ("quick", "standard", "deep"))
    assert quick.keys() < standard.keys() < deep.keys()
    assert 8 in {case.rank for case in standard.values()}


SOURCE = """// caf\u00e9 \u2211
kernel void negate(global float *x, global float *y, int n) {
    y[get_global_id(0)] = -x[get_global_id(0)];
}"""
GOOD = '"negate", x, y, np.int32(4), threads=4'
MISUSES = {
    "name": ('"negat", x, y, np.int32(4), threads=4', "build", "has no kernel 'negat'. Did you mean negate"),
    "count": ('"negate", x, y, threads=4', "raised", "takes 3 arguments (x, y, n), but got 2"),
    "width": (
        '"negate", x, y, np.int64(4), threads=4',
        "raised",
        "parameter n of kernel negate is int, so it takes np.int32",
    ),
    "kind": ('"negate", x, y, np.float32(4), threads=4', "raised", "but got np.float32"),
    "python": ('"negate", x, y, 4, threads=4', "raised", "write np.int32(4)"),
    "order": ('"negate", x, np.int32(4), y, threads=4', "raised", "parameter y of kernel negate takes a buffer"),
    "threads": ('"negate", x, y, np.int32(4), threads=(1, 1, 1, 4)', "raised", "one to three sizes"),
    "group": (f"{GOOD}, group=10**6", "unsupported", "the device allows"),
    "broken": (GOOD, "build", "broken.cl:3:"),
    "missing": (GOOD, "build", "missing.cl: No such file"),
    "windows": (GOOD, "pass", ""),
    "legacy": (GOOD, "pass", ""),
}


@pytest.fixture(scope="module")
def misused(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my kernels")
    code = "import numpy as np\nimport farm\n"
    for name, (launch, _, _) in MISUSES.items():
        (folder / f"{name}.cl").write_text(SOURCE)
        code += textwrap.dedent(f"""
            sources = dict(opencl="{name}.cl", cuda="name.cl")

            @farm.kernel(reference=lambda x: -x, inputs=[farm.tensor(4)], sources=sources)
            def {name}(device, x):
                y = device.empty(x.shape, x.dtype)
                device.launch({launch})
                return y
        """)
    (folder / "missing.cl").unlink()
    (folder / "broken.cl").write_text(SOURCE.replace("-x[", "-z["))
    (folder / "windows.cl").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "legacy.cl").write_bytes(SOURCE.encode("cp1252", errors="ignore"))
    (folder / "suite.py").write_bytes(code.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "setup.py").write_text("raise SystemExit('a folder suite must not run this')")
    with supervisor(folder, backend="opencl") as started:
        return {case.op: result for case, result in results(started, "values:uniform")}


@pytest.mark.parametrize("name", MISUSES)
def test_a_mistake_is_named(misused, name):
    verdict = misused[name].verdict
    assert MISUSES[name][2] in verdict.message
    assert (verdict.reason or verdict.status) == MISUSES[name][1]


def test_a_build_error_keeps_the_compilers_log(misused):
    assert "undeclared identifier 'z'" in misused["broken"].log
