"""Runs the `farm` command as a user would."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FARM = str(Path(sys.executable).with_name("farm"))
PLANTED = ROOT / "tests/data/contexts/planted.py"
TINY_SUITE = ROOT / "tests/data/contexts/tiny_suite.py"
SOFTMAX_SUITE = ROOT / "examples/softmax/softmax_suite.py"


def farm(folder, *arguments, exits=0, program=(FARM,)):
    done = subprocess.run([*program, *map(str, arguments)], cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == exits, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def records(folder, *arguments, **options):
    return [json.loads(line) for line in farm(folder, *arguments, "--format", "jsonl", **options).stdout.splitlines()]
