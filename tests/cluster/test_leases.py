import subprocess
import sys
import threading

from farm.cluster import leases
from farm.model.run import Priority
from tests.waiting import wait_until


def test_a_check_goes_before_runs_that_have_waited_longer(tmp_path):
    gate, order, waiters = leases.PrioritySemaphore(tmp_path, 1), [], []

    def take(priority, name):
        with gate.lease(priority, name):
            order.append(name)

    asked = {"night": Priority.SCHEDULED, "run": Priority.RUN, "later run": Priority.RUN, "check": Priority.CHECK}
    with gate.lease(Priority.SCHEDULED, "first"):
        for name, priority in asked.items():
            waiters.append(threading.Thread(target=take, args=(priority, name)))
            waiters[-1].start()
            wait_until(lambda: len(list(tmp_path.glob("wait-*"))) == len(waiters))
        assert (leases.purposes(tmp_path), order) == (["first"], [])
    for waiter in waiters:
        waiter.join()
    assert order == ["check", "run", "later run", "night"]


def test_a_check_does_not_wait_out_a_long_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_SECONDS_OF_PATIENCE", 0.05)
    gate = leases.PrioritySemaphore(tmp_path, 1)
    with gate.lease(Priority.SCHEDULED, "night"), gate.lease(Priority.CHECK, "check"):
        assert leases.purposes(tmp_path) == ["night", "check"]


def test_a_lease_ends_with_its_holder(tmp_path):
    script = "import sys, pathlib; from farm.cluster.leases import PrioritySemaphore\n"
    script += "with PrioritySemaphore(pathlib.Path(sys.argv[1]), 1).lease(1, 'doomed'): sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE) as holder:
        wait_until(lambda: leases.purposes(tmp_path) == ["doomed"])
        holder.kill()
    with leases.PrioritySemaphore(tmp_path, 1).lease(Priority.SCHEDULED, "next"):
        assert leases.purposes(tmp_path) == ["next"]
