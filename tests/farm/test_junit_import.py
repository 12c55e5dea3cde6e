"""The reports in tests/data/junit were written by pytest 9.2, GoogleTest 1.12 and CTest 3.25."""

import shlex

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from farm.exchange import junit_parser, junit_reader
from farm.model.errors import UsageError
from farm.model.pytests import CaseNamer
from farm.model.query import parse
from tests.command import ROOT, farm

REPORTS = ROOT / "tests/data/junit"


def outcomes(pairs):
    return {case.id.partition("/")[2]: result.verdict.reason or result.verdict.status for case, result in pairs}


@pytest.fixture
def read(tmp_path):
    def of(text):
        (tmp_path / "r.xml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return junit_reader.read(tmp_path / "r.xml")

    return of


def test_pytest():
    pairs = junit_reader.read(REPORTS / "pytest.xml", "tests")
    assert outcomes(pairs) == {
        "test_broken/none/collection": "collection",
        "test_optional/none/collection": "unsupported",
        "test_demo.test_passes/none/test": "pass",
        "test_demo.test_sum/float16/float16": "assertion",
        CaseNamer("t").case(["test_demo", "test_sum"], r"a b/\xe9").id[2:]: "pass",
        "test_demo.test_raises/none/test": "raised",
        "test_demo.test_setup/none/test": "setup",
        "test_demo.test_teardown/none/test": "teardown",
        "test_demo.test_twice/none/test": "assertion",
        "test_demo.test_skipped/none/test": "unsupported",
        "test_demo.test_xfail/none/test": "unsupported",
        "test_demo.test_xpass/none/test": "unexpected-pass",
        "test_demo.TestUnit.test_sub/none/test": "assertion",
    }
    assert pairs[0][1].verdict.message == "ModuleNotFoundError: No module named 'absent'"
    assert "said" in pairs[2][1].log


def test_googletest():
    assert outcomes(junit_reader.read(REPORTS / "gtest.xml")) == {
        "Add.Passes/none/test": "pass",
        "Add.Fails/none/test": "assertion",
        "Add.Throws/none/test": "raised",
        "Add.Skips/none/test": "unsupported",
        "Add.Off/none/test": "unsupported",
        "Typed.Works/float32/float": "pass",
        "Typed.Works/float64/double": "pass",
        "Shared.Works/none/test": "pass",
        "Sized.Works/none/Small-0": "pass",
        "Sized.Works/none/Small-1": "pass",
    }


def test_ctest():
    pairs = junit_reader.read(REPORTS / "ctest.xml")
    assert {case.op: result.verdict.status for case, result in pairs} == {
        **dict.fromkeys(["passes", "Add.Passes"], "pass"),
        **dict.fromkeys(["fails", "segfaults", "hangs"], "fail"),
        **dict.fromkeys(["disabled", "skips"], "unsupported"),
        "absent": "missing",
    }
    assert (pairs[1][0].id, pairs[1][1].verdict.message) == ("ctest/fails/none/test", "wrong sum")


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ('><failure message="Timeout"/>', "timeout"),
        ('><failure message="SEGFAULT"/>', "crash"),
        ('status="fail">', "fail"),
        ('status="pending">', "unjudged"),
        ("><skipped/><error/>", "fail"),
        ("><flakyFailure/>", "pass"),
        ("><failure/><rerunFailure/>", "fail"),
        ('/><testcase name="a"><failure/></testcase><testcase name="a">', "fail"),
        ('/><testcase name="a"><skipped/>', "unsupported"),
    ],
)
def test_one_outcome_for_a_test(read, rest, status):
    ((_, result),) = read(f'<testsuite><testcase name="a" {rest}</testcase></testsuite>')
    assert result.verdict.status == status


def test_nested_suites_and_equal_names(read):
    one = '<testsuite name="in"><testcase name="a"/><testcase classname="C" name="a"/></testsuite>'
    pairs = read(f'<testsuites><testsuite name="out">{one}<error message="no GPU"/></testsuite>{one}</testsuites>')
    assert outcomes(pairs) == {
        **dict.fromkeys(["out.in.a/none/test", "C.a/none/test", "in.a/none/test", "C.a/none/test@2"], "pass"),
        "out/none/test": "raised",
    }


def test_a_failure_that_is_only_counted_shows(read):
    assert list(outcomes(read('<testsuite errors="1"><testcase name="a"/></testsuite>')).values()) == ["pass", "setup"]


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("1.5", 1.5), ("0,250", 0.25), ("1,234.5", 1234.5), ("2s", 2), ("1e-3", 0.001)]
    + [(odd, 0) for odd in ("", "1,234", "-1", "nan", "inf", "soon")],
)
def test_times(read, time, seconds):
    assert read(f'<testsuite><testcase name="a" time="{time}"/></testsuite>')[0][1].duration == seconds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_encodings(read, encoding):
    head = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
    text = head + '<testsuite><testcase name="a"><failure message="é €"/></testcase></testsuite>'
    assert read(text.encode(encoding))[0][1].verdict.message == "é €"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "r.xml is empty"),
        ("<testsuites/>", "r.xml has no tests"),
        ("\n<html/>", "begins with <html>"),
        ("<testsuite>\n<testcase", r"r.xml:2:1: not valid XML"),
        ("<testsuite>\n" * 100_000, "r.xml:65: its elements nest more than 64"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><testsuite/>', "r.xml:1: it declares XML entities"),
        ('<?xml version="1.0" encoding="shift_jis"?><testsuite/>', "Save it as UTF-8"),
        ('<?xml version="1.0" encoding="none"?><testsuite/>', "Save it as UTF-8"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(read, text, said):
    with pytest.raises(UsageError, match=said):
        read(text)


def test_a_file_that_is_absent_or_too_large(tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        junit_reader.read(tmp_path / "big.xml")
    with (tmp_path / "big.xml").open("wb") as file:
        file.truncate(junit_parser.MOST_BYTES + 1)
    with pytest.raises(UsageError, match="larger than 128 MiB"):
        junit_reader.read(tmp_path / "big.xml")


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=4, unique=True))
@example([("torch.test_nn", "test_a")])
def test_any_name_gives_an_id_that_a_shell_and_a_query_take(tests):
    namer = CaseNamer("suite")
    cases = [namer.case([name], parameters) for name, parameters in tests]
    assert len({case.id for case in cases}) == len(cases)
    for case in cases:
        assert shlex.quote(case.id) == case.id and case.id.count("/") == 3
        assert parse(case.id).selects(case) and parse(f"op:{case.op} case:{case.id}").selects(case)


def test_an_imported_run_prints_in_any_locale_and_cannot_be_reproduced(tmp_path, monkeypatch):
    report = "<testsuite><testcase name='a'><failure message='Zoë'/></testcase></testsuite>"
    (tmp_path / "unit.xml").write_text(report, encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    farm(tmp_path, "import", "unit.xml", "--backend", "board")
    assert r"Zo\xeb" in farm(tmp_path, "results").stdout
    assert "imported from unit.xml" in farm(tmp_path, "repro", "unit/a/none/test", exits=2).stderr
