"""A `farm.operator` runs between guard bands, and its outputs are compared as a pytree."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.supervised import results, supervisor

SUITE = Path(__file__).parents[1] / "data/contexts/guarded_suite.py"


@pytest.fixture(scope="module")
def started():
    with supervisor(SUITE) as started:
        yield started


@pytest.fixture(scope="module")
def found(started):
    by_operator = defaultdict(list)
    for case, result in results(started, "values:uniform layout:contiguous,transposed", "quick"):
        by_operator[case.op].append((case, result.verdict))
    return by_operator


def outcomes(found, prefix):
    return {op: {v.reason or v.status for _, v in pairs} for op, pairs in found.items() if op.startswith(prefix)}


@pytest.mark.parametrize(("prefix", "count", "words"), [("overruns", 13, "past the end"), ("underruns", 8, "before")])
def test_a_stray_write_is_caught_however_the_memory_was_allocated(found, prefix, count, words):
    caught = outcomes(found, prefix)
    assert caught == {op: {"out-of-bounds"} for op in caught} and len(caught) == count
    assert all(words in verdict.message for op in caught for _, verdict in found[op])


def test_a_stray_read_is_caught(found):
    assert outcomes(found, "overreads") == {"overreads": {"out-of-bounds"}}


def test_right_operators_pass(found):
    right = outcomes(found, "right")
    assert right == {op: {"pass"} for op in right} and len(right) == 10


def test_an_operator_that_raises_just_as_its_reference_does_is_unjudged(found):
    assert {case.layout: verdict.status for case, verdict in found["itself"]} == {
        "contiguous": "pass",
        "transposed": "unjudged",
    }


def test_outputs_are_compared_by_key(found):
    assert outcomes(found, ("reorders", "swaps", "renames")) == {
        "reorders_keys": {"pass"},
        "swaps_keys": {"values"},
        "renames_a_key": {"shape"},
    }
    assert "gradient" in {case.variant for case, _ in found["reorders_keys"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "words"), [("overruns_numpy", "past the end"), ("swaps_keys", "expected"), ("renames_a_key", "['min']")]
)
def test_a_script_shows_the_fault(started, found, op, words, tmp_path):
    (script := tmp_path / "repro.py").write_text(started.reproduce(found[op][0][0], budget=0).script)
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (1, "")
    assert words in ran.stdout
