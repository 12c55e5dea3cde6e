"""Checks of changes to a real git repository of OpenCL kernels."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from tests.command import farm, records
from tests.repository import Repository

pytestmark = pytest.mark.slow

SUITE = """
import os
from pathlib import Path

import numpy as np
import farm

wrong_here = []


def offset():
    # Every other process that runs this kernel gets it wrong, as a race would have it.
    if not wrong_here:
        Path(os.environ["FLAKE_COUNTS"], f"{name}-{{os.getpid()}}").touch()
        wrong_here.append(len(list(Path(os.environ["FLAKE_COUNTS"]).glob("{name}-*"))) % 2 == 0)
    return wrong_here[0]


@farm.kernel(
    reference=lambda x: x * 2,
    sources=dict(opencl="{name}.cl"),
    inputs=[farm.tensor("n")],
    sizes=dict(n=farm.size(values=[16])),
    dtypes={dtypes},
    promise=farm.Promise(absolute=0.01),
)
def {name}(device, x):
    y = device.empty(x.shape, x.dtype)
    {first}
    device.launch("twice", x, y, np.float32({flaky} and offset()), threads=(16,))
    return y
"""
SOURCE = """#include "common.h"
kernel void twice(global const REAL *x, global REAL *y, float offset) {{
    int i = get_global_id(0);
    y[i] = x[i] * 2 + offset + {miss}f;
}}
"""
HEADER = "#ifdef FARM_FLOAT64\n#define REAL double\n#else\n#define REAL float\n#endif\n"
EXCUSE = '[[expect]]\nquery = "op:{}"\nstatus = "fail"\nreason = "a <b>known</b> bug @all"\n'
SELECTION = ("kernels/", "-b", "opencl", "-q", "values:uniform", "--depth", "quick")


def kernel(name, miss=0.0, flaky=False, first="", dtypes=("float32",)):
    suite = SUITE.format(name=name, flaky=flaky, first=first, dtypes=list(dtypes))
    return {f"kernels/{name}.py": suite, f"kernels/{name}.cl": SOURCE.format(miss=miss)}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its main has a stored run, with seed 7."""
    repository = Repository(tmp_path_factory.mktemp("project"))
    counts = tmp_path_factory.mktemp("counts")
    files = {
        "kernels/common.h": HEADER,
        "farm.toml": f'[backends.opencl]\noclgrind = false\nenv.FLAKE_COUNTS = "{counts}"\n[changes]\n"*.md" = []\n',
        "expectations.toml": EXCUSE.format("unexcused"),
    }
    for name in ("steady", "breaks", "excused", "unexcused", "declines", "races", "drifts"):
        files |= kernel(name)
    files |= kernel("broken", 1.0) | kernel("mended", 1.0) | kernel("shaky", flaky=True)
    repository.commit(files | kernel("shrinks", dtypes=("float32", "float64")))
    farm(repository.folder, "run", *SELECTION, "--seed", "7", "--name", "night", exits=1)
    return repository, counts


@pytest.fixture
def branch(project, tmp_path):
    """A copy of the project with its database, on a new branch."""
    shutil.copytree(project[0].folder, tmp_path / "copy")
    repository = Repository(tmp_path / "copy")
    repository.git("switch", "--create", "change")
    # From here on, the first process to run either gets it wrong.
    for mark in project[1].iterdir():
        mark.unlink()
    for name in ("shaky", "races"):
        (project[1] / f"{name}-0").touch()
    return repository


def check(repository, *arguments, exits):
    report = repository.folder.parent / "report.json"
    done = farm(repository.folder, "check", *arguments, "--json", report, exits=exits)
    return json.loads(report.read_text()), done.stdout


def classes(report):
    return {change["op"]: change["class"] for change in report["changes"]}


def test_each_class(branch, tmp_path):
    change = kernel("breaks", 1.0) | kernel("excused", 1.0) | kernel("mended") | kernel("drifts", 0.005)
    change |= kernel("declines", first="raise farm.Unsupported('no more')") | kernel("shrinks")
    change["expectations.toml"] = EXCUSE.format("unexcused") + EXCUSE.format("excused")
    branch.commit(change | kernel("races", flaky=True) | kernel("added", 1.0) | kernel("unexcused", 1.0))
    report, said = check(branch, "--base", "main", "--junit", "out/j.xml", "--markdown", "out/m.md", exits=1)
    assert classes(report) == {
        "breaks": "new",
        "added": "new",
        "unexcused": "new",
        "races": "new-flake",
        "declines": "stopped",
        "shrinks": "stopped",
        "shaky": "flaky",
        "broken": "broken",
        "excused": "expected",
        "mended": "fixed",
        "drifts": "grew",
    }
    assert (report["head"]["seed"], report["base"]["name"], report["warnings"]) == (7, "night", [])
    tries = {change["op"]: (change["tries"], set(change["base_tries"])) for change in report["changes"]}
    assert tries["breaks"] == (["fail"] * 3, set())
    assert (tries["races"], tries["shaky"]) == ((["pass"], {"pass"}), (["pass"], {"pass", "fail"}))
    assert "Failed: this change broke 6 cases." in said

    tests = {
        x.get("classname"): [y.tag for y in x] for x in ElementTree.parse(branch.folder / "out/j.xml").iter("testcase")
    }
    assert [tests[f"opencl.{op}"] for op in ("steady", "breaks", "shrinks", "broken")] == [
        [],
        ["failure"],
        ["failure"],
        ["skipped"],
    ]
    markdown = (branch.folder / "out/m.md").read_text()
    assert markdown.index("farm repro kernels_local/breaks/") < markdown.index("Already broken")
    assert "`a <b>known</b> bug @all`" in markdown

    # What was found out is stored, and travels.
    for run in ("1", "2"):
        farm(branch.folder, "export", run, "-o", tmp_path / f"{run}.gz")
        farm(tmp_path, "import", f"{run}.gz")
    farm(tmp_path, "diff", "1", "2", "--json", "again.json", exits=1)
    assert json.loads((tmp_path / "again.json").read_text())["changes"] == report["changes"]

    # Its own earlier check is no base for a change.
    report, _ = check(branch, "--base", "latest", "-q", "op:breaks values:uniform", "--exit-zero", exits=0)
    assert (classes(report), report["exit_code"]) == ({"breaks": "new"}, 1)


def test_a_fresh_runner_checks_only_what_changed_against_an_export(project, branch):
    shutil.rmtree(branch.folder / ".farm")
    farm(project[0].folder, "export", "-o", branch.folder / "base.jsonl.gz")
    (branch.folder / "README.md").write_text("words")
    (branch.folder / "kernels/mended.cl").write_text(SOURCE.format(miss=0.0))
    report, said = check(branch, "--base", "base.jsonl.gz", "--changed", exits=0)
    assert (classes(report), report["totals"]) == ({"mended": "fixed"}, {"opencl": {"pass": 1}})
    assert "left out: cases of 10 operators, since no file that they are made from has changed" in said


def test_without_a_stored_run_the_base_is_checked_out_at_the_fork(branch):
    shutil.rmtree(branch.folder / ".farm")
    branch.commit(kernel("breaks", 1.0))
    branch.git("switch", "main")
    branch.commit(kernel("breaks", 1.0) | kernel("broken"))
    branch.git("switch", "change")
    report, _ = check(branch, *SELECTION, "-q", "op:breaks,broken", "--base", "main", exits=1)
    assert classes(report) == {"breaks": "new", "broken": "broken"}
    assert branch.git("status", "--porcelain", "--untracked-files=no") == ""


def test_what_others_broke_since_the_stored_run_is_not_blamed(branch):
    branch.git("switch", "main")
    branch.commit(kernel("breaks", 1.0) | kernel("broken"))
    branch.git("switch", "--force-create", "change")
    branch.commit(kernel("broken", 1.0))
    report, _ = check(branch, *SELECTION, "-q", "op:breaks,broken", "--base", "main", exits=1)
    assert classes(report) == {"breaks": "broken", "broken": "new"}


def test_a_backend_that_cannot_run_makes_the_check_incomplete(branch):
    with (branch.folder / "farm.toml").open("a") as file:
        file.write('[backends.gone]\nkind = "opencl"\nsetup = "echo no compiler; exit 4"\n')
    report, said = check(branch, *SELECTION, "-b", "gone", "-q", "op:steady", "--base", "night", "--exit-zero", exits=3)
    assert classes(report) == {"steady": "infrastructure"}
    assert "its setup failed with exit code 4: no compiler" in said


def test_with_an_unknown_base_the_results_and_reports_are_kept(branch):
    shutil.rmtree(branch.folder / ".git")
    report, said = check(branch, *SELECTION, "-q", "op:broken,steady", "--base", "origin/main", exits=2)
    assert "this folder is not in a git repository" in said
    assert classes(report) == {"broken": "unclassified"}
    assert len(records(branch.folder, "results", "2")) == 2


BUILT = """
import farm
from pathlib import Path


@farm.operator(reference=lambda x: x * 2, inputs=[farm.tensor("n")], sizes=dict(n=farm.size(values=[4])))
def scaled(x):
    return x * float(Path(__file__).with_name("built").read_text())
"""


def test_a_check_never_passes_on_a_stale_build(tmp_path):
    repository, log = Repository(tmp_path / "project"), tmp_path / "log"
    settings = f'[backends.cpu]\nsetup = "cp source built && echo $PWD >> {log}"\n'
    repository.commit({"farm.toml": settings, "suite.py": BUILT, "source": "2", ".gitignore": "built\n"})
    selection = ("suite.py", "-b", "cpu", "--depth", "quick", "-q", "variant:sweep values:uniform")
    check(repository, *selection, "--base", "HEAD", exits=0)
    check(repository, *selection, "--base", "HEAD", exits=0)
    assert log.read_text().split() == [str(repository.folder)]
    (repository.folder / "built").unlink()
    check(repository, *selection, "--base", "HEAD", exits=0)
    assert log.read_text().split() == [str(repository.folder)] * 2
    (repository.folder / "source").write_text("3")
    report, _ = check(repository, *selection, "--base", "HEAD", exits=1)
    assert classes(report) == {"scaled": "new"}
    assert len(set(log.read_text().split())) == 2, "the base was built in a checkout of its own"
