"""Each faulty kernel is caught for the right reason, on a real driver, and its correct twin passes."""

import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from tests.conftest import need
from tests.supervised import results, supervisor

SUITE = Path(__file__).parents[1] / "data/faulty/faulty_suite.py"

# What the guards find by themselves. The first word must occur, and no other than these may.
GUARDED = {
    "overrun": "out-of-bounds",
    "underrun": "out-of-bounds",
    "reads_past_end": "out-of-bounds",
    "dropped_tail": "unwritten",
    "adds_to_garbage": "unwritten",
    "clobbered_input": "input-changed",
    "assumes_group_size": "race",
    "crashes": "crash",
    "hangs": "timeout",
    "swallows_nan": "values",
    "rough_exp": "accuracy",
    "narrow_accumulator": "values accuracy",
    "narrow_index": "accuracy values",
    "skips_one_between_blocks": "accuracy values",
    "gelu": "accuracy",
    "softmax_overflow": "values accuracy",
    "unstable_variance": "values accuracy",
    "ignores_strides": "values",
    "integers_through_float": "values",
    "folds_rank_five_wrongly": "values out-of-bounds",
    "launches_nothing": "bypassed",
}
# What Oclgrind finds, and the text of the line that it must name.
SIMULATED = {
    "missing_barrier": ("race", "sum += room[i]"),
    "unsynchronised_total": ("race", "*total += x[I]"),
    "overrun": ("out-of-bounds", "void overrun"),
    "crashes": ("out-of-bounds", "1L << 42"),
}


def by_kernel(started, query):
    found = defaultdict(list)
    for case, result in results(started, query):
        found[case.op].append((case, result.verdict))
    return found


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    config = tmp_path_factory.mktemp("guarded") / "farm.toml"
    config.write_text("[backends.opencl]\noclgrind = false")
    with supervisor(SUITE, backend="opencl", config_file=config) as started:
        found = by_kernel(started, "op:*.faulty -op:hangs.*")
    with supervisor(SUITE, backend="opencl", config_file=config, timeout=2) as started:
        return found | by_kernel(started, "op:hangs.faulty")


@pytest.fixture(scope="module")
def opencl():
    with supervisor(SUITE, backend="opencl") as started:
        yield started


@pytest.mark.parametrize("name", GUARDED)
def test_the_guards_catch(guarded, name):
    reasons = {verdict.reason or verdict.status for _, verdict in guarded[f"{name}.faulty"]} - {"pass"}
    expected = GUARDED[name].split()
    assert expected[0] in reasons
    assert reasons <= set(expected)


@pytest.mark.parametrize(
    ("name", "axis", "value"),
    [
        ("folds_rank_five_wrongly", "rank", 5),
        ("ignores_strides", "layout", "transposed"),
        ("swallows_nan", "values", "special"),
    ],
)
def test_a_fault_shows_only_on_its_own_axis(guarded, name, axis, value):
    assert {getattr(case, axis) for case, verdict in guarded[f"{name}.faulty"] if verdict.status == "fail"} == {value}


@pytest.mark.parametrize("name", SIMULATED)
def test_oclgrind_names_the_line(opencl, name):
    need(shutil.which("oclgrind"), "Oclgrind")
    reason, text = SIMULATED[name]
    (line,) = (n for n, source in enumerate(SUITE.with_name("faulty.cl").read_text().split("\n"), 1) if text in source)
    found = by_kernel(opencl, f"op:{name}.faulty values:uniform size<400")[f"{name}.faulty"]
    failures = [verdict for _, verdict in found if verdict.status != "pass"]
    assert {(verdict.reason, f"faulty.cl:{line}" in verdict.message) for verdict in failures} == {(reason, True)}


@pytest.mark.slow
def test_every_correct_twin_passes(opencl):
    found = by_kernel(opencl, "op:*.right")
    assert set(found) == {f"{name}.right" for name in (*GUARDED, *SIMULATED)}
    assert [(case.id, verdict) for pairs in found.values() for case, verdict in pairs if verdict.status != "pass"] == []
