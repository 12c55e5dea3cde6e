"""The manual's examples work, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
import typer

from farm.analysis import expectations
from farm.authoring import BackendOptions
from farm.cli import app
from farm.model import Group, config
from farm.model.query import parse
from farm.suites.models import ModelSuite
from farm.workers.backends.cpu import Cpu
from farm.workers.evaluate import evaluate
from tests import supervised
from tests.command import ROOT, SOFTMAX_SUITE, farm

PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(language, page="*"):
    fenced = (
        found
        for path, text in PAGES.items()
        if path.match(page)
        for found in re.findall("(?ms)^```(.*?)\n(.*?)^```", text)
    )
    return [code for name, code in fenced if re.fullmatch(language, name)]


def typed():
    """Each `farm` command in a block or in backticks, as words."""
    lines = [line for block in blocks("|sh") for line in re.sub(r"\n +\[", " [", block).splitlines()]
    lines += [code for text in PAGES.values() for code in re.findall("`(farm [^`\n]+)`", text)]
    return sorted({line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?farm [a-z]", line)})


@pytest.mark.parametrize("line", typed())
def test_each_command_and_option_exists(line):
    command, words = (
        typer.main.get_command(app),
        shlex.split(re.sub(r"\[(-\S+?)\]?(?=\s|$)", r"\1", line), comments=True)[1:],
    )
    while words and hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    assert {word for word in words if re.fullmatch("--?[a-z][a-z-]*", word)} <= known
    for option, value in pairwise(words):
        if option == "-q" and ":" in value:
            assert parse(value).terms


def test_each_command_is_in_the_manual():
    assert set(typer.main.get_command(app).commands) <= {line.split()[1] for line in typed()}


@pytest.mark.parametrize("text", blocks("toml"))
def test_each_file_of_settings_loads(text, tmp_path):
    (path := tmp_path / "example.toml").write_text(text)
    if "[[expect]]" in text:
        assert len(expectations.load(config.Config(shipped_expectations=False), [path])) == text.count("[[expect]]")
    else:
        loaded = config.load(path)
        assert loaded.configured or loaded.changes or loaded.schedules


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub("(?ms)^```.*?^```|`.*?`", "", PAGES[page])
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", PAGES[target.resolve()])
            assert anchor in {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}, f"{file}#{anchor}"


def test_the_kernel_and_the_operator_pass_as_written(tmp_path):
    shutil.copytree(SOFTMAX_SUITE.parent, tmp_path, dirs_exist_ok=True)
    operator = (ROOT / "examples/operator/swish_suite.py").read_text().partition("@farm.operator")[0]
    declaration, tensors = blocks("python", "operators.md")
    operator += (
        "torch.load = lambda name: torch.ones(3)\n" + tensors + declaration.replace("dtypes=", "cases=cases, dtypes=")
    )
    for name, text, backend in (("k.py", blocks("python", "kernels.md")[0], "opencl"), ("o.py", operator, "cpu")):
        (tmp_path / name).write_text(text)
        with supervised.supervisor(tmp_path / name, backend=backend) as started:
            assert {result.verdict.status for _, result in supervised.results(started, depth="quick")} == {"pass"}


def test_the_model_passes_as_written():
    exec(*blocks("python", "models.md"), names := {})
    suite = ModelSuite("mine", [names["classifier"]])
    (case,) = suite.cases(Group("mine", "classifier", "float32"), "quick", bool)
    assert evaluate(suite.inflate(case, 0), Cpu(BackendOptions())).status == "pass"


def test_the_readme_catches_a_wrong_kernel_as_shown():
    (code,), (shown,) = blocks("python", "README.md"), blocks("text", "README.md")
    with pytest.raises(AssertionError) as caught:
        exec(code, {})
    assert len(list(filter(None, code.splitlines()))) == 5 and f"AssertionError: {caught.value}".startswith(shown)


def test_the_calls_of_verify_pass_as_written():
    names = {"farm": sys.modules["farm"], "torch": torch, "x": torch.rand(2, 9), "my_softmax": lambda x: x.softmax(-1)}
    exec(*blocks("python", "verify.md"), names := names | {"candidates": [torch.nn.Softmax(-1)]})
    assert names["report"].ok and names["reports"][0].ok


def test_the_backend_class_passes_as_written(tmp_path):
    (tmp_path / "farm.toml").write_text(*blocks("toml", "backends.md"))
    (tmp_path / "numpy_backend.py").write_text(*blocks("python", "backends.md"))
    with supervised.supervisor("ops", backend="numpy", config_file=tmp_path / "farm.toml") as started:
        found = supervised.results(started, "op:neg,abs", "quick")
    assert {(case.op, result.verdict.status) for case, result in found if case.dtype == "float32"} == {
        ("neg", "pass"),
        ("abs", "unsupported"),
    }


def test_the_script_of_a_finding_shows_its_bug():
    (script,) = blocks("python", "tutorial.md")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[0], done.stderr) == (1, "expected", "")


@pytest.mark.slow
def test_the_tutorial_ends_with_a_real_bug_and_its_script(tmp_path):
    typed = [line for block in blocks("", "tutorial.md") for line in re.findall(r"(?m)^\$ (farm .*)", block)]
    run, *reading, repro = (shlex.split(line)[1:] for line in typed)
    assert typed[0] in PAGES[ROOT / "README.md"] and typed[-1] in PAGES[ROOT / "README.md"]
    assert repro[1] in farm(tmp_path, *run, exits=1).stdout
    for command in reading:
        assert "channels_last" in farm(tmp_path, *command).stdout
    farm(tmp_path, *repro)
    assert subprocess.run([sys.executable, repro[-1]], cwd=tmp_path, capture_output=True).returncode == 1


def test_the_reference_pages_are_those_of_the_source():
    for name, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert PAGES[ROOT / "docs" / name] == text, "run `make docs`"


def test_each_page_that_the_source_names_exists():
    sources = (path.read_text() for top in ("farm", "workers", "suites") for path in (ROOT / top).rglob("*.py"))
    named = {page for text in sources for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
