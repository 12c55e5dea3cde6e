"""The built-in kernel library, on a real OpenCL driver."""

from collections import Counter

import pytest

from farm.suites import kernels
from tests.supervised import results, supervisor

FAMILIES = {
    "pointwise": {"add", "neg", "mul", "exp", "where"},
    "reductions": {"sum", "var", "amax", "argmax", "cumsum"},
    "norms": {"softmax", "log_softmax", "nn.functional.layer_norm", "nn.functional.batch_norm"},
    "products": {"mm", "bmm", "matmul"},
    "windows": {"nn.functional.conv2d", "nn.functional.max_pool2d", "nn.functional.avg_pool2d"},
    "indexing": {"gather", "scatter", "scatter_add"},
    "movement": {"cat", "slice_scatter", "select_scatter", "transpose_copy", "half", "long"},
}
# In a list, the farm's pytest plugin would collect them.
OPERATORS = {kernel for kernel in kernels.LIBRARY if kernel.implements}


@pytest.fixture(scope="module")
def opencl():
    with supervisor("kernels", backend="opencl") as started:
        yield started


@pytest.fixture(scope="module")
def quick(opencl):
    return results(opencl, depth="quick")


def not_passed(pairs):
    return {case.id: result.verdict for case, result in pairs if result.verdict.status != "pass"}


def test_there_is_one_kernel_for_each_of_fifty_operators():
    assert len({kernel.implements for kernel in OPERATORS}) == len(OPERATORS) >= 50
    assert len({kernel.name for kernel in kernels.LIBRARY}) == len(kernels.LIBRARY)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_there(family):
    assert FAMILIES[family] <= {kernel.implements for kernel in OPERATORS}


def test_the_languages_differ_only_in_their_preludes():
    for kernel in kernels.LIBRARY:
        assert set(kernel.targets) == {"opencl", "metal"} | ({"cuda"} if kernel.implements else set())
        assert len({target.sources[1:] for target in kernel.targets.values()}) == 1


@pytest.mark.slow
def test_every_kernel_passes_its_sweep_in_every_dtype(quick):
    swept = [(case, result) for case, result in quick if case.variant == "sweep"]
    assert not not_passed(swept)
    assert {(case.op, case.dtype) for case, _ in swept} == {
        (kernel.name, dtype) for kernel in kernels.LIBRARY for dtype in kernel.declared("dtypes")
    }
    assert {case.dtype for case, _ in swept} == {"float32", "float16", "int8", "int32", "int64"}


@pytest.mark.slow
def test_every_operator_passes_the_opinfo_samples_that_it_takes(quick):
    samples = [(case, result) for case, result in quick if case.variant != "sweep"]
    statuses = Counter(result.verdict.status for _, result in samples)
    assert set(statuses) <= {"pass", "unsupported"}, not_passed(samples)
    assert statuses["pass"] > 0.95 * len(samples)
    passed = {case.op for case, result in samples if result.verdict.status == "pass"}
    assert passed == {kernel.name for kernel in OPERATORS}


def test_kernels_follow_the_strides_of_their_inputs(opencl):
    pairs = results(opencl, "op:add,cumsum,mm,cat,gather dtype:float32 variant:sweep -layout:contiguous")
    assert not not_passed(pairs)
    assert {"transposed", "stepped", "offset", "broadcast", "channels_last"} <= {c.layout for c, _ in pairs}


@pytest.mark.parametrize("kernel", ["texture_pack", "texture_unpack", "texture_round_trip"])
def test_textures_fold_every_rank_and_pad_their_channels(opencl, kernel):
    pairs = results(opencl, f"op:{kernel}* dtype:float32 size<8000")
    assert not not_passed(pairs)
    assert {case.rank for case, _ in pairs} == set(range(1, 9))
    for channels in (1, 2, 4, 15, 16, 17):
        assert any(f"+c={channels}+" in case.id for case, _ in pairs)


def test_a_tensor_past_the_texture_limits_is_unsupported(opencl):
    pairs = results(opencl, "op:texture_pack dtype:float32 case:*c=65537*")
    assert {result.verdict.status for _, result in pairs} == {"unsupported"}
    assert all("slice count" in result.verdict.message for _, result in pairs)
