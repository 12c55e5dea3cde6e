"""Runs the `farm` command as a user would."""

import contextlib
import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

from farm import cli
from tests import warm

ROOT = Path(__file__).parents[1]
FARM = str(Path(sys.executable).with_name("farm"))
PLANTED = ROOT / "tests/data/contexts/planted.py"
TINY_SUITE = ROOT / "tests/data/contexts/tiny_suite.py"
SOFTMAX_SUITE = ROOT / "examples/softmax/softmax_suite.py"


def farm(folder, *arguments, exits=0, program=(FARM,)):
    if "--help" in arguments and program == (FARM,):
        return farm_in_process(folder, *arguments, exits=exits)
    argv = [*program, *map(str, arguments)]
    if program == (FARM,):
        return _checked(warm.run_command(argv, folder, timeout=900), exits)
    return _checked(subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=900), exits)


def farm_in_process(folder, *arguments, exits=0):
    """For a command that starts no worker. A new process would spend most of its time on imports."""
    out, err, argv, code = io.StringIO(), io.StringIO(), [FARM, *map(str, arguments)], 0
    with contextlib.chdir(folder), mock.patch.multiple(sys, argv=argv, stdout=out, stderr=err):
        try:
            cli.main()
        except SystemExit as ended:
            code = ended.code
    return _checked(subprocess.CompletedProcess(argv, code, out.getvalue(), err.getvalue()), exits)


def _checked(done, exits):
    assert done.returncode == exits, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def records(folder, *arguments, program=None):
    run = partial(farm, program=program) if program else farm_in_process
    return [json.loads(line) for line in run(folder, *arguments, "--format", "jsonl").stdout.splitlines()]
