"""Times the `farm` command, from start to exit."""

import os
import subprocess
import sys
import time

FARM = [sys.executable, "-m", "farm"]


def cpu_seconds():
    """Of the commands that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def timed(command, folder, exits=0, **options):
    """Gives the seconds and the standard output."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    if done.returncode != exits:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout
