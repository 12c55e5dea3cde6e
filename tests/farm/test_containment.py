"""A local run stays on this machine, and leaves nothing behind."""

import ctypes
import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from tests.command import FARM, PLANTED, SOFTMAX_SUITE, TINY_SUITE, records
from tests.tracing import outside_addresses
from tests.waiting import is_gone, wait_until

PR_SET_CHILD_SUBREAPER = 36


def test_a_run_listens_on_and_connects_to_loopback_only(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert outside_addresses(tmp_path, "run", SOFTMAX_SUITE, "-b", "cpu,opencl", "--depth", "quick") == []
    assert not (tmp_path / ".ray").exists()


@pytest.fixture
def hanging_run(tmp_path):
    """A run that is stuck in one of its cases, and every process that it has started."""
    marker = tmp_path / "marker"
    (tmp_path / "farm.toml").write_text(f'[backends.cpu]\ncontext = "{PLANTED}:hangs"\nenv.MARKER = "{marker}"')
    command = [FARM, "run", TINY_SUITE, "-b", "cpu", "-q", "op:mul", "--timeout", "500"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        try:
            wait_until(marker.exists)
            yield run, psutil.Process(run.pid).children(recursive=True)
        finally:
            run.kill()


def test_ctrl_c_keeps_what_was_finished_and_leaves_no_process(tmp_path, hanging_run):
    run, started = hanging_run
    os.killpg(run.pid, signal.SIGINT)
    assert "interrupted" in run.communicate(timeout=300)[0]
    assert run.returncode == 3
    assert [process for process in started if not is_gone(process)] == []
    (counts,) = records(tmp_path, "runs")[0]["backends"].values()
    assert set(counts) == {"pass", "missing"}
    assert sum(counts.values()) == 12


def test_even_a_killed_coordinator_leaves_no_process(hanging_run):
    run, started = hanging_run
    assert len(started) > 4
    # Orphans then come to this process, as they would to systemd in a desktop session.
    adopt_orphans = partial(ctypes.CDLL(None).prctl, PR_SET_CHILD_SUBREAPER) if sys.platform == "linux" else bool
    adopt_orphans(1)
    try:
        run.kill()
        wait_until(lambda: all(map(is_gone, started)), lambda: [x.cmdline() for x in started if not is_gone(x)])
    finally:
        adopt_orphans(0)
