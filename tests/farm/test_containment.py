"""A local run stays on this machine, and leaves nothing behind."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.command import FARM, PLANTED, SOFTMAX_SUITE, TINY_SUITE, farm, records
from tests.conftest import need
from tests.waiting import is_gone, wait_until


def test_a_run_listens_on_and_connects_to_loopback_only(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    traced = [
        need(shutil.which("strace"), "strace"),
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-s0",
        "-e",
        calls,
        "-o",
        "trace",
        FARM,
    ]
    # Where it may, it runs with no way out, so that a regression is seen and still reaches nothing.
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        isolated = []
    farm(tmp_path, "run", SOFTMAX_SUITE, "-b", "cpu,opencl", "--depth", "quick", program=[*isolated, *traced])

    pattern = r'(\w+)\(.*sin6?_port=htons\((\d+)\).*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    used = {(call, int(port), address) for call, port, address in re.findall(pattern, (tmp_path / "trace").read_text())}
    assert {"bind", "connect"} <= {call for call, _, _ in used}

    def is_loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    assert [entry for entry in used if not is_loopback(entry[2])] == []
    assert [entry for entry in used if entry[1] == 53] == [], "a name was looked up"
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
    run.kill()
    wait_until(lambda: all(map(is_gone, started)))
