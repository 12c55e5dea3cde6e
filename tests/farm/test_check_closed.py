"""Changes that a check once passed, and sound ones that it blamed. Each is a whole check of a real git repository."""

import json
import threading
from xml.etree import ElementTree

import pytest

from farm import cli
from farm.analysis.diff.stored_runs import diff_runs
from farm.cluster.fleet import Fleet
from farm.exchange.export_writer import export
from farm.model import config, registry
from farm.model.errors import UsageError
from farm.model.query import Query
from farm.report.review import build_review, data
from farm.run.coordinator import coordinate
from farm.run.importer import import_export
from farm.run.options import RunOptions
from farm.run.resumption import reopen
from farm.store import runs
from farm.store.database import Database
from farm.store.results import matching
from farm.system import git
from tests.farm.small_project import CRASHES, FAILS, PASSES, SETTINGS, SKIPS, InThisProcess, classes, project_in

READS = "value = read({!r})\ndef test(): assert value == {!r}\n".format
EXPECT = '[[expect]]\nquery = "{}"\nstatus = "{}"\nreason = "{}"\n'.format


@pytest.fixture
def project(tmp_path):
    with project_in(tmp_path) as project:
        files = {"farm.toml": SETTINGS, ".gitignore": "golden\nbuilt\n", "golden": "4"}
        project.commit(files | {f"t/test_{name}.py": PASSES for name in "abc"})
        yield project


def stored_one_commit_behind(project, files, since=None):
    project.commit(files)
    project.run("t")
    project.commit(since or {"notes.md": "more"})


def outcome(report):
    return report.exit_code(), classes(report)


@pytest.mark.parametrize("withheld", [False, True])
def test_an_ignored_file_excuses_nothing(project, monkeypatch, withheld):
    if withheld:
        monkeypatch.setattr("farm.check.ignored._MOST_BYTES", 0)
    # Without its file, this one fails just as it does after the change.
    guarded = "def test():\n try: value = read('golden')\n except OSError: value = ''\n assert value == {!r}\n".format
    tests = {"a": (READS("golden", "4"), READS("golden", "5")), "b": (guarded("4"), guarded("5"))}
    stored_one_commit_behind(project, {f"t/test_{name}.py": old for name, (old, _) in tests.items()})
    project.branch({f"t/test_{name}.py": new for name, (_, new) in tests.items()})
    assert outcome(project.check()) == (1, {"t/a": "new", "t/b": "new"})


def test_what_needs_an_ignored_file_and_was_broken_already_is_not_blamed(project):
    files = {"t/test_a.py": READS("golden", "5"), "t/test_b.py": READS("golden", "4")}
    stored_one_commit_behind(project, files, since={"t/test_b.py": READS("golden", "5")})
    project.branch({"README.md": "words"})
    assert outcome(project.check()) == (0, {"t/a": "broken", "t/b": "broken"})


@pytest.mark.parametrize(("stored", "kind"), [(True, "new"), (False, "unclassified")])
def test_an_ignored_file_that_was_built_from_the_change_excuses_nothing(project, stored, kind):
    project.commit({"t/test_a.py": "def test(): assert read('built') == 'right'", "built": "right"})
    if stored:
        stored_one_commit_behind(project, {})
    project.branch({"source": "wrong", "built": "wrong"})
    assert outcome(project.check("t", backends=["cpu"])) == (1, {"t/a": kind})


def test_a_build_that_fails_a_test_as_its_absence_would_excuses_nothing(project):
    quiet = "def test():\n try: value = read('built')\n except OSError: value = ''\n assert value == 'right'\n"
    stored_one_commit_behind(project, {"t/test_a.py": quiet, "built": "right"})
    project.branch({"source": "wrong", "built": "wrong"})
    assert outcome(project.check()) == (1, {"t/a": "new"})


def test_an_ignored_file_that_the_change_no_longer_builds_excuses_nothing(project):
    (project.folder / "golden").unlink()
    stored_one_commit_behind(project, {"t/test_a.py": "def test(): assert read('built')", "built": "right"})
    project.branch({"source": "wrong", "built": None})
    assert outcome(project.check()) == (1, {"t/a": "new"})


def test_breaking_again_what_others_have_just_fixed_is_not_green(project):
    files = {"t/test_a.py": "def test(): assert read('built') == 'right'", "source": "wrong", "built": "wrong"}
    stored_one_commit_behind(project, files, since={"source": "right", "built": "right"})
    project.branch({"source": "wrong", "built": "wrong"})
    assert project.check().exit_code() == 3


def test_no_copy_of_an_ignored_file_is_left_behind(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    project.commit({"t/test_a.py": FAILS})
    project.branch({"README.md": "words"})
    assert outcome(project.check("t", backends=["cpu"])) == (0, {"t/a": "broken"})
    assert list((tmp_path / "cache").rglob("golden")) == []
    assert (tmp_path / "cache/farm/checkouts").stat().st_mode & 0o777 == 0o700


def test_a_removed_backend_is_noticed_when_a_suite_is_named(project):
    project.run("t", backends=["cpu", "mine"])
    project.branch({"farm.toml": ""})
    assert "the backend mine" in project.check("t").problem


def test_with_a_submodule_only_what_the_change_did_is_blamed(project):
    project.add_submodule("library", {"value": "1"}, "none")
    files = {f"t/test_{name}.py": READS("library/value", value) for name, value in zip("abc", "112", strict=True)}
    stored_one_commit_behind(project, files | {"t/test_d.py": PASSES})
    project.branch({"README.md": "words"})
    assert outcome(project.check()) == (0, {"t/c": "broken"})
    project.commit({"t/test_a.py": None, "t/test_b.py": "skip()"})
    assert outcome(project.check()) == (1, {"t/a": "stopped", "t/b": "stopped", "t/c": "broken"})


def test_a_submodules_commit_that_is_fetched_later_is_then_checked_out(project):
    library = project.add_submodule("library", {"value": "1"}, "none")
    pinned = library.commit({"value": "2"})
    project.commit({"t/test_a.py": READS("library/value", "1")})
    library.git("clone", ".", str(backup := project.folder.parent / "backup"))
    library.git("reset", "--hard", "HEAD~1")
    project.branch({})
    library.commit({"value": "3"})
    project.commit({})
    library.git("reflog", "expire", "--expire=now", "--all")
    library.git("gc", "--prune=now")
    (project.folder / "golden").unlink()
    assert git.commit_of(pinned, library.folder) is None
    assert outcome(project.check("t", backends=["cpu"]))[1] != {"t/a": "broken"}
    library.git("fetch", str(backup))
    assert outcome(project.check("t", backends=["cpu"])) == (0, {"t/a": "broken"})


@pytest.mark.parametrize("step", ["describe", "list_cases"])
@pytest.mark.parametrize("how", ["write", "branch"])
def test_a_run_that_saw_the_change_is_not_its_base(project, monkeypatch, how, step):
    project.commit({"t/test_a.py": READS("value", "1"), "value": "1"})
    usual = getattr(InThisProcess, step)
    with monkeypatch.context() as patch:
        patch.setattr(InThisProcess, step, lambda *x: getattr(project, how)({"value": "2"}) or usual(*x))
        run = project.run("t")
    assert run.dirty and "changed during the run" in run.notes[0]
    assert outcome(project.check("t", backends=["cpu"])) == (1, {"t/a": "new"})


def test_an_edit_while_a_run_gains_a_column_is_seen_too(project):
    run, stop = project.run("t"), threading.Event()
    request = RunOptions(["t"], ["mine"]).request(config.load(None))
    with Fleet(lambda spec: project.write({"t/test_a.py": FAILS}) or InThisProcess(spec), stop) as fleet:
        coordinate(request, fleet, project.database, lambda *_: None, reopen(project.database, run, request, stop))
    assert (run.dirty, runs.find(project.database, str(run.id)).dirty) == (False, True)


def test_a_test_that_came_after_the_stored_run_cannot_stop_unseen(project, tmp_path):
    stored_one_commit_behind(project, {}, since={"t/test_d.py": PASSES, "t/test_e.py": PASSES, "t/test_f.py": SKIPS})
    project.branch({"t/test_d.py": None, "t/test_e.py": SKIPS})
    report = project.check()
    assert outcome(report) == (1, {"t/d": "stopped", "t/e": "stopped"})
    export(project.database, report.diff.head, tmp_path / "check.gz")
    elsewhere = Database(str(tmp_path / "other.db"), create=True)
    again = diff_runs(elsewhere, None, import_export(elsewhere, tmp_path / "check.gz")[0])
    assert [(x.kind, x.pair.case.id) for x in again.changes] == [(x.kind, x.pair.case.id) for x in report.diff.changes]
    elsewhere.close()


def test_a_run_of_fewer_backends_is_the_base_of_those_that_it_has(project):
    run = project.run("t")
    project.branch({"t/test_a.py": SKIPS})
    report = project.check("t")
    assert (report.diff.base, report.exit_code()) == (run, 1)
    assert {x.pair.column for x in report.diff.blamed} == set(report.totals) >= {"cpu", "mine"}


class OnlyTheHead(InThisProcess):
    def describe(self):
        if self.is_base:
            raise UsageError("it cannot be built")
        return super().describe()


@pytest.mark.parametrize(
    ("since", "change", "code"),
    [
        (None, {"t/test_a.py": None}, 3),
        ({"t/test_d.py": PASSES}, {"t/test_d.py": None}, 3),
        ({"t/test_d.py": "def test(): read('on') or skip()", "on": "1"}, {"on": ""}, 3),
        ({"t/test_failing.py": PASSES}, {"t/test_failing.py": FAILS}, 3),
        ({"t/test_d.py": PASSES, "README.md": ""}, {"t/test_e.py": PASSES, "README.md": "words"}, 0),
    ],
)
def test_where_the_base_does_not_start_only_what_is_stored_is_known(project, since, change, code):
    if since:
        stored_one_commit_behind(project, {"t/test_failing.py": FAILS}, since)
    project.branch(change)
    report = project.check("t", backends=["cpu"], start=OnlyTheHead)
    assert report.exit_code(exit_zero=True) == code
    assert "it cannot be built" in (report.diff.doubts if code else report.diff.warnings)[0]


@pytest.mark.parametrize("changed", [False, True])
def test_a_base_that_was_run_in_parts_is_checked_in_those_parts(project, changed):
    project.commit({"u/test_a.py": PASSES, "u/test_b.py": PASSES, "u/test_never.py": FAILS})
    project.run("t")
    project.run("u", backends=["mine"], query=["op:test_a*"])
    project.run("u", backends=["mine"], query=["op:test_b*"])
    project.branch({"t/test_a.py": FAILS, "u/test_a.py": SKIPS, "build.sh": ""})
    report = project.check(changed=changed)
    assert outcome(report) == (1, {"t/a": "new", "u/a": "stopped"})
    assert {column: counts.total() for column, counts in report.totals.items()} == {"cpu": 3, "mine": 2}
    assert "against run 3 at" in report.subject and "and run 1 at" in report.subject


@pytest.mark.parametrize("ignore", ["dirty", "all"])
def test_a_submodule_that_git_is_told_to_ignore_counts_as_changed(project, ignore):
    library = project.add_submodule("library", {"value": "1"}, ignore)
    fork = project.commit({})
    assert (git.changed_files(project.folder, fork), git.current_state().dirty) == ([], False)
    (library.folder / "new.py").write_text("")
    assert git.changed_files(project.folder, fork) == [library.folder / "new.py"]
    (library.folder / "value").write_text("2")
    assert library.folder in git.changed_files(project.folder, fork) and git.current_state().dirty
    library.commit({})
    assert git.changed_files(project.folder, fork) == [library.folder]


def test_a_file_that_git_assumes_unchanged_counts_as_changed(project):
    project.git("update-index", "--assume-unchanged", "t/test_a.py")
    assert git.changed_files(project.folder, "HEAD") == [project.folder / "t/test_a.py"]


def test_suites_with_one_name_run_together_and_are_never_each_others_base(project):
    project.commit({"a/tests/test_x.py": FAILS, "b/tests/test_x.py": PASSES})
    assert [x.name for x in registry.find_suites(["a/tests", "b/tests", "t"])] == ["a.tests", "b.tests", "t"]
    other = project.run("a/tests")
    project.branch({"b/tests/test_x.py": FAILS})
    for reference in ("main", "latest"):
        assert outcome(project.check("b/tests", backends=["cpu"], reference=reference)) == (1, {"tests/x": "new"})
    project.write({"b/tests/test_x.py": PASSES})
    assert build_review(project.database, diff_runs(project.database, other, project.run("b/tests"))).exit_code() == 3
    project.write({"b/tests/test_x.py": FAILS})
    # The one that is stored keeps its name, and with it its case ids.
    report = project.check("b/tests", "a/tests", backends=["cpu"])
    assert (report.diff.base, outcome(report)) == (other, (1, {"b.tests/x": "new", "tests/x": "broken"}))
    assert report.items[0].commands["rerun"].startswith("farm run b.tests=./b/tests -b cpu -q b.tests/test_x")


def test_a_suite_that_the_change_moves_keeps_its_base(project):
    stored_one_commit_behind(project, {"t/test_a.py": FAILS})
    project.branch({"t/test_b.py": SKIPS, "deep/README.md": ""})
    project.git("mv", "t", "deep/t")
    assert outcome(project.check("deep/t", backends=["cpu"])) == (1, {"t/a": "broken", "t/b": "stopped"})


@pytest.mark.parametrize("typed", [["x=t", "x=."], ["a b=t"], ["ops=t"], ["x=ops"]])
def test_a_name_that_cannot_be_given_is_refused(project, typed):
    with pytest.raises(UsageError, match=r"both be called|write a name"):
        registry.find_suites(typed)


def test_a_removal_can_be_accepted_but_only_by_the_change_that_makes_it(project):
    project.commit({"u/test_a.py": PASSES, "expectations.toml": EXPECT("op:test_c*", "removed", "stale")})
    project.run("t", "u")
    project.branch({"t/test_a.py": None, "t/test_renamed.py": PASSES, "u/test_a.py": None})
    (project.folder / "u").rmdir()
    assert 'status = "removed"' in project.check().problem
    accepted = [
        ("op:test_c*", "removed", "stale"),
        ("op:test_a*", "removed", "renamed"),
        ("suite:u", "removed", "gone"),
    ]
    project.commit({"expectations.toml": "".join(EXPECT(*each) for each in accepted)})
    report = project.check()
    assert outcome(report) == (0, {"t/a": "expected"})
    junit = ElementTree.fromstring(data.as_junit(report, matching(project.database, report.diff.head, Query())))
    assert junit.get("failures") == "0"
    project.commit({"t/test_c.py": None})
    assert outcome(project.check()) == (1, {"t/a": "expected", "t/c": "stopped"})


@pytest.mark.parametrize("base", ["at the fork", "behind", "not stored"])
def test_an_expectation_excuses_a_new_failure_only_if_the_change_adds_it(project, base):
    old = EXPECT("op:test_a*,test_b*,test_d*", "fail,crash", "known")
    files = {"t/test_a.py": FAILS, "t/test_d.py": FAILS, "expectations.toml": old}
    if base == "behind":
        project.run("t")
    project.commit(files)
    if base == "at the fork":
        project.run("t")
    # Rewording or widening an entry does not make all of it new.
    new = EXPECT("op:test_a*,test_b*,test_c*,test_d*", "fail,crash", "reworded")
    project.branch({"t/test_b.py": FAILS, "t/test_c.py": FAILS, "t/test_d.py": CRASHES, "expectations.toml": new})
    report = project.check("t", backends=["cpu"])
    assert outcome(report) == (1, {"t/a": "expected", "t/b": "new", "t/c": "expected", "t/d": "new"})
    added, removed = json.loads(data.as_json(report))["altered"]
    assert (added["base"], removed["head"]) == (None, None)
    assert added["head"] == "crash or fail for op:test_a*,test_b*,test_c*,test_d* (reworded)"


def test_what_others_did_to_the_criteria_is_not_the_changes(project):
    promise = SETTINGS + "[backends.cpu.promise]\nulp = {}\n"
    since = {"farm.toml": promise.format(4), "expectations.toml": EXPECT("op:x", "fail", "theirs")}
    stored_one_commit_behind(project, {}, since)
    project.branch({"README.md": "words"})
    assert project.check().verdict == "Passed: this change broke nothing"
    project.commit({"farm.toml": "accept_accuracy = true\n" + promise.format(99)})
    assert list(map(str, project.check().diff.altered)) == [
        "promise of backend cpu: was ulp=4.0, is now ulp=99.0",
        "accept_accuracy in farm.toml: was false, is now true",
    ]


def test_a_cache_that_cannot_be_written_costs_only_time(project, tmp_path, monkeypatch):
    # Not even root can make a folder inside a file.
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    project.commit({"t/test_a.py": FAILS})
    project.branch({"README.md": "words"})
    assert outcome(project.check("t", backends=["cpu"])) == (0, {"t/a": "broken"})


def test_an_error_in_the_farm_itself_is_not_taken_for_a_failing_case(monkeypatch, capsys):
    monkeypatch.setattr("farm.cli.app", lambda prog_name: 1 / 0)
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert ended.value.code == 3
    assert "ZeroDivisionError" in capsys.readouterr().err
