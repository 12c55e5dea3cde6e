"""How soon a check has its verdict on a cluster that a deep run has filled, and on an idle one.

Usage: python benchmarks/overtaking.py
"""

import contextlib
import os
import secrets
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from timing import FARM, timed

SELECTION = ["ops", "-b", "cpu", "-q", "op:add dtype:float32 variant:plain"]


@contextlib.contextmanager
def service(arguments, folder, is_up):
    with subprocess.Popen([*FARM, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as p:
        try:
            while not is_up():
                assert p.poll() is None, f"farm {arguments[0]} ended"
                time.sleep(1)
            yield p
        finally:
            p.terminate()


def main():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(), FARM_ADDRESS=f"127.0.0.1:{port}")
    with (
        tempfile.TemporaryDirectory() as folder,
        service(["cluster", "start", "--port", port, "--ready-file", "head"], folder, Path(folder, "head").exists),
        service(["cluster", "join", "-b", "cpu", "--ready-file", "host"], folder, Path(folder, "host").exists),
    ):
        timed([*FARM, "run", *SELECTION, "--name", "base"], folder)
        idle, _ = timed([*FARM, "check", *SELECTION, "--base", "base"], folder)

        def is_full():
            return "cases from" in timed([*FARM, "cluster", "status"], folder)[1]

        with service(["run", "ops", "-b", "cpu", "--depth", "deep"], folder, is_full) as night:
            full, _ = timed([*FARM, "check", *SELECTION, "--base", "base"], folder)
            assert night.poll() is None
    print(f"idle cluster {idle:.1f} s, full cluster {full:.1f} s, ratio {full / idle:.2f}")


if __name__ == "__main__":
    main()
