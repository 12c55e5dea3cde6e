"""Executors that really crash, hang, flood and hoard."""

import contextlib
import json
import sys
import tempfile
import venv
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch

from farm.model import config, registry
from farm.model.protocol import SuiteSpec, WorkerFailed, WorkerSpec
from farm.run.options import RunOptions, prestart_torch, prestart_workers
from tests.supervised import listed, results, supervisor

DATA = Path(__file__).parents[1] / "data/contexts"
SUITE = DATA / "tiny_suite.py"


@contextlib.contextmanager
def backend(folder, context=None, timeout=30, suite=SUITE, **settings):
    settings = {"kind": "cpu", "env.MARKER": str(folder / "marker"), **settings}
    if context:
        settings["context"] = f"{DATA}/planted.py:{context}"
    file = folder / "farm.toml"
    file.write_text("[backends.mine]\n" + "".join(f"{key} = {json.dumps(x)}\n" for key, x in settings.items()))
    with supervisor(suite, backend="mine", config_file=file, timeout=timeout) as started:
        yield started


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A function that plants a context in the one shared supervisor, and gives that supervisor."""
    folder = tmp_path_factory.mktemp("planted")

    def plant(context):
        (folder / "choice").write_text(context)
        return started

    with backend(folder, "as_chosen", memory="200 MiB", **{"env.CHOICE": str(folder / "choice")}) as started:
        yield plant


def the_planted_result(started):
    """Runs the twelve cases, checks that the other eleven pass quietly, and gives the one."""
    found = {case.id.rpartition("/")[2]: result for case, result in results(started, "op:mul")}
    the_one = found.pop("n=8")
    assert [(result.verdict.status, result.log) for result in found.values()] == [("pass", "")] * 11
    return the_one


@pytest.mark.parametrize(
    ("context", "status", "message", "log"),
    [
        ("segfaults", "crash", "killed by SIGSEGV", "planted.py"),
        ("aborts", "crash", "killed by SIGABRT", "about to misbehave"),
        ("exits", "crash", "exited with code 0", "about to misbehave"),
        ("kills_its_parent", "crash", "lost its parent", "about to misbehave"),
        ("hoards", "crash", "over 200 MiB of memory", "about to misbehave"),
        ("floods", "pass", "", "bytes of output before this"),
        ("raises", "fail", "RuntimeError: planted", "in _raise"),
        ("exits_politely", "fail", "SystemExit", "about to misbehave"),
        ("crashes_once", "crash", "killed by SIGABRT, and it passed when it was tried again", "Aborted"),
    ],
)
def test_a_misbehaving_case_costs_only_itself(planted, context, status, message, log):
    result = the_planted_result(planted(context))
    assert result.verdict.status == status
    assert message in result.verdict.message
    assert log in result.log
    assert len(result.log) < 10_000


AFTER_OTHERS = """
import ctypes
calls = []
def test_arms(): calls.append(1)
{}
def test_dies():
    if calls: ctypes.string_at(8)
def test_armed_again(): calls.append(1)
def test_is_wrong(): assert not calls
"""


def test_a_failure_that_needs_an_earlier_case_is_replayed_and_stays_a_failure(tmp_path):
    between = "".join(f"def test_{n}(): pass\n" for n in range(10))
    (tmp_path / "test_state.py").write_text(AFTER_OTHERS.format(between))
    with backend(tmp_path, suite=tmp_path / "test_state.py") as started:
        found = {case.op: (case, result) for case, result in results(started)}
        (_, died), (wrong, result) = found.pop("test_dies"), found.pop("test_is_wrong")
        assert (died.verdict.status, result.verdict.status) == ("crash", "fail")
        assert "it ran after the 11 cases from test_state/test_arms/" in died.verdict.message
        assert "in test_dies" in died.log
        assert {result.verdict.status for _, result in found.values()} == {"pass"}
        after = started.prerequisites(wrong, "fail", "assertion")
        assert [case.op for case in after] == ["test_armed_again"]
        assert [started.run_alone(wrong, x).verdict.status for x in ((), after)] == ["pass", "fail"]


def test_a_hang_says_where_and_takes_its_children_with_it(tmp_path):
    with backend(tmp_path, "hangs", timeout=1) as started:
        result = the_planted_result(started)
    assert (result.verdict.status, result.verdict.message) == (
        "timeout",
        "the process was killed by SIGKILL after 1 s, the limit",
    )
    assert "in _hang_with_child" in result.log
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "marker").read_text())).status() == psutil.STATUS_ZOMBIE


def test_an_endless_flood_is_a_timeout_with_its_end(tmp_path):
    with backend(tmp_path, "floods_for_ever", timeout=1) as started:
        result = the_planted_result(started)
    assert result.verdict.status == "timeout"
    assert "bytes of output before this" in result.log


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc poisons new memory")
def test_an_output_that_was_never_written_is_seen(planted):
    assert the_planted_result(planted("unwritten")).verdict.reason == "unwritten"


def test_the_backend_is_blamed_for_neither_reference_nor_inputs(planted):
    verdicts = {case.op: result.verdict for case, result in results(planted("only_the_backend"))}
    assert {op: verdict.status for op, verdict in verdicts.items()} == {
        "mul": "pass",
        "bad_reference": "unjudged",
        "bad_inputs": "unjudged",
    }
    assert "while it computed the reference" in verdicts["bad_reference"].message
    assert "before the case reached the backend" in verdicts["bad_inputs"].message


def test_a_backend_that_crashes_on_everything_is_given_up_on(tmp_path):
    with backend(tmp_path, "always_crashes") as started:
        *batches, last = started.run(listed(started, "op:mul"))
    assert [result.verdict.status for batch in batches for result in batch] == ["crash"] * 3
    assert isinstance(last, WorkerFailed)


def test_secrets_do_not_reach_an_executor(tmp_path, monkeypatch):
    for name in ("FARM_DB", "GITHUB_TOKEN", "RAY_AUTH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "HARMLESS"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("SOMEWHERE", "https://me:hunter2@localhost/")
    with backend(tmp_path, "shows_environment") as started:
        assert the_planted_result(started).log.split()[3:] == ["HARMLESS=hunter2"]


@pytest.mark.slow
def test_an_executor_needs_only_torch_and_numpy(tmp_path):
    """Another interpreter, which has neither the farm nor Ray nor a database."""
    venv.create(tmp_path / "other", symlinks=True)
    (packages,) = tmp_path.glob("other/lib/*/site-packages")
    needed = "torch functorch numpy sympy mpmath typing_extensions expecttest networkx jinja2 markupsafe"
    needed += " filelock fsspec setuptools _distutils_hack packaging"
    for entry in Path(torch.__file__).parents[1].iterdir():
        if entry.name.startswith(tuple(needed.split())):
            (packages / entry.name).symlink_to(entry)
    with backend(tmp_path, suite="ops", python="other/bin/python") as started:
        assert {
            result.verdict.status for _, result in results(started, "op:mul,softmax dtype:float32 variant:plain")
        } == {"pass"}


def test_an_interpreter_without_torch_says_so(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with backend(tmp_path, python="bare/bin/python") as started:
        assert "No module named" in started.describe().worker.problem


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"python": "nowhere/python"}, "cannot use"),
        ({"context": "wrang"}, "Did you mean wrong"),
        ({"imports": ["not_a_module"]}, "No module named 'not_a_module'"),
    ],
)
def test_broken_settings_are_bad_input(tmp_path, settings, message):
    with backend(tmp_path, **settings) as started:
        assert message in started.describe().bad_input


def test_closing_leaves_no_process():
    before = set(psutil.Process().children(recursive=True))
    with contextlib.closing(registry.start_supervisor(cpu_spec())) as started:
        results(started, "op:mul")
        ours = set(psutil.Process().children(recursive=True)) - before
    # The fork server, an executor that lists, and one that runs cases.
    assert len(ours) == 3
    assert not any(process.is_running() for process in ours)


def cpu_spec():
    (cpu,) = config.load(None).select(["cpu"])
    return WorkerSpec(cpu.spec, registry.find_suites([str(SUITE)]))


def new_processes(before):
    return set(psutil.Process().children(recursive=True)) - before


def test_only_the_first_supervisor_adopts_a_prestarted_fork_server():
    before = new_processes(set())
    with registry.prestart(cpu_spec()) as begun, contextlib.ExitStack() as stack:
        (early,) = new_processes(before)
        for _ in range(2):
            started = stack.enter_context(contextlib.closing(registry.start_supervisor(begun)))
            assert {result.verdict.status for _, result in results(started, "op:mul")} == {"pass"}
            assert len(early.children()) == 2
        assert len(new_processes(before)) == 6
    assert not new_processes(before)


def test_a_fork_server_that_was_started_for_no_suite_does_the_imports_of_its_worker(tmp_path, monkeypatch):
    (tmp_path / "marking.py").write_text(f"import os\nprint(os.getpid(), file=open({str(tmp_path / 'pids')!r}, 'a'))\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    before = new_processes(set())
    with prestart_torch(RunOptions([str(SUITE)], ["cpu"]), config.Config()) as begun:
        (early,) = new_processes(before)
        spec = replace(cpu_spec(), suites=(SuiteSpec("mine", "marking:Absent"),), fork_server_socket=begun)
        with contextlib.closing(registry.start_supervisor(spec)) as started:
            started.describe()
    assert (tmp_path / "pids").read_text().split() == [str(early.pid)]


def test_a_backend_with_its_own_environment_gets_no_fork_server_that_was_started_without_it(tmp_path):
    (file := tmp_path / "farm.toml").write_text(
        '[backends.scalar]\nkind = "cpu"\nenv.ATEN_CPU_CAPABILITY = "default"\n'
    )
    options = RunOptions([str(SUITE)], ["scalar", "cpu", "meta"])
    with prestart_workers(options, config.load(file), "begun") as workers:
        assert [x.backend.name for x in workers if x.fork_server_socket == "begun"] == ["cpu"]


def test_a_fork_server_that_nobody_adopts_ends():
    before = new_processes(set())
    with registry.prestart(cpu_spec()):
        assert len(new_processes(before)) == 1
    assert not new_processes(before)


def test_a_run_does_without_prestarting_where_no_socket_can_be_named(tmp_path, monkeypatch):
    (deep := tmp_path / ("long" * 40)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    with prestart_workers(RunOptions([str(SUITE)], ["cpu"]), config.load(None)) as begun:
        assert begun == []
    assert not any(deep.iterdir())
