"""Which run a check is compared with, and which cases it runs."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pytest

from farm import Group
from farm.check import base
from farm.check.focus import ChangeFocus
from farm.model import config, durations
from farm.model.errors import UsageError
from farm.model.protocol import SuiteIndex
from farm.run.options import RunOptions
from farm.store.database import Database
from farm.store.lifecycle import RunHeader
from farm.system import git
from tests.farm.synthetic import SELECTION, cases_of, stored
from tests.repository import Repository

ORDER = RunOptions(["ops"], ["cpu"], ["op:add dtype:float32"])


@pytest.fixture
def history(tmp_path, monkeypatch):
    """Three commits on main, of which the change left at the second."""
    repository = Repository(tmp_path / "project")
    monkeypatch.chdir(repository.folder)
    commits = [repository.commit({"file": str(n)}) for n in range(3)]
    repository.git("switch", "--create", "change", commits[1])
    repository.commit({"file": "changed"})
    with contextlib.closing(Database(None, create=True)) as database:

        def run_at(commit, dirty=False, column="cpu", **selection):
            header = RunHeader(replace(SELECTION, **selection), checkout=git.GitState(commit, "main", dirty))
            return stored(database, cases_of("add")[:1], {column: lambda case: None}, header=header)

        yield repository, commits, run_at, lambda ref: base.find(database, ref, ORDER, config.Config())


def test_a_ref_means_the_nearest_run_that_covers_the_selection(history):
    _, (first, fork, later), run_at, find = history
    assert (find("main").run, find("main").commit) == (None, fork)
    narrow = run_at(fork, query="op:add dtype:float16")
    assert (find("main").run, len(find("main").warnings)) == (narrow, 1)
    older = run_at(first, depth="deep", query="op:a*,mul")
    run_at(later)
    run_at(fork, dirty=True)
    run_at(fork, depth="quick")
    run_at(fork, check=True)
    run_at(fork, suites=["math"])
    run_at(fork, column="opencl", backends=["opencl"])
    assert find("main") == base.Baseline(older, fork)
    run_at(fork)
    newest = run_at(fork)
    run_at(first)
    assert find("main") == base.Baseline(newest, fork)


def test_a_shallow_clone_and_an_unknown_base_are_explained(history, tmp_path, monkeypatch):
    repository, _, _, find = history
    assert "no stored run or file, and git has no such ref" in find("mian").problem
    assert "cannot read base.jsonl.gz" in find("base.jsonl.gz").problem
    repository.git("clone", "--depth=1", "--no-single-branch", repository.folder.as_uri(), str(tmp_path / "shallow"))
    monkeypatch.chdir(tmp_path / "shallow")
    assert "too shallow" in find("main").problem
    assert "fetch-depth: 0" in find("HEAD~1").problem


OPS = SuiteIndex("ops", "", "", tuple(Group("ops", op, "float32") for op in ("add", "nn.functional.conv2d", "softmax")))
SOURCES = {"a": ("/p/a.cl", "/p/both.h"), "b": ("/p/b.cl", "/p/both.h")}
MINE = SuiteIndex("mine", "", None, tuple(Group("mine", op, "float32") for op in "ab"), SOURCES)
EVERYTHING = {group.op for group in OPS.groups + MINE.groups}


def focus_on(changed, history=None):
    changes = {"src/conv": [RunOptions(query=["op:*conv*"]).request(config.Config()).query], "**/*.md": []}
    settings = config.Config(path=Path("/p/farm.toml"), changes=changes)
    paths = None if changed is None else [Path("/p", name) for name in changed]
    return ChangeFocus(paths, True, settings, ORDER.request(settings), history or {})


@pytest.mark.parametrize(
    ("changed", "runs", "note"),
    [
        (["a.cl"], {"a"}, ""),
        (["both.h", "docs/deep/x.md"], {"a", "b"}, ""),
        (["src/conv/deep/x.cpp", "b.cl"], {"nn.functional.conv2d", "b"}, ""),
        (["a.cl", "CMakeLists.txt"], EVERYTHING, "nothing says what CMakeLists.txt can affect"),
        (None, EVERYTHING, "what changed is unknown"),
        (["README.md"], {"add"}, "affects no case"),
    ],
)
def test_selection_by_change(changed, runs, note):
    focus = focus_on(changed)
    omitted = focus.omitted({each: list(each.groups) for each in (OPS, MINE)})
    assert EVERYTHING - {group.op for group in omitted} == runs
    assert [note in said for said in focus.notes] == [True] * bool(note)


def test_what_may_have_been_generated_is_always_selected():
    def omitted(settings, is_ignored):
        focus = ChangeFocus([Path("/p/a.cl")], True, settings, ORDER.request(settings), {}, is_ignored=is_ignored)
        return {group.op for group in focus.omitted({MINE: list(MINE.groups)})}

    plain = config.Config()
    cpu = plain.backends()["cpu"]
    built = config.Config(configured={"cpu": replace(cpu, spec=replace(cpu.spec, setup="make"))})
    assert omitted(plain, lambda file: False) == {"b"}
    assert omitted(plain, "/p/b.cl".__eq__) == omitted(built, lambda file: False) == set()


def test_the_likeliest_failures_are_the_most_urgent():
    history = dict.fromkeys(OPS.groups + MINE.groups, 0) | {OPS.groups[1]: 0.5}
    focus = focus_on(["b.cl", "native/SoftMaxKernel.cpp"], history)
    urgency = {group.op: focus.urgency(each, group) for each in (OPS, MINE) for group in each.groups}
    assert sorted(urgency, key=urgency.get, reverse=True)[:3] == ["b", "softmax", "nn.functional.conv2d"]


def test_lengths_of_time():
    typed = ("5m", "90", " 1h 30min", "2 Days", "0.5s")
    assert [durations.parse_seconds(text, "--budget", "s") for text in typed] == [300, 90, 5400, 172_800, 0.5]
    for text in ("", "-1m", "5 parsecs", "nan", "1e9", "5ms"):
        with pytest.raises(UsageError, match="--budget takes a length of time"):
            durations.parse_seconds(text, "--budget", "s")
