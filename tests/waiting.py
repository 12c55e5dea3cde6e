import time

import psutil


def wait_until(condition, describe=lambda: ""):
    """The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.1)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
