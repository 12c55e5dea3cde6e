"""Runs the steps of action.yml as GitHub's runner would. It knows only the expressions that the action uses."""

import json
import os
import re
import subprocess
from dataclasses import dataclass

import yaml

from tests.command import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@dataclass
class Outcome:
    code: int
    output: str
    outputs: dict


def as_text(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def expanded(text, contexts):
    def term(source):
        name, unequal, _ = source.strip().partition(" != ''")
        value = contexts
        for key in name.split("."):
            value = value.get(key, "") if value else ""
        return value != "" if unequal else value

    def expression(found):
        values = list(map(term, found[1].split("||")))
        return as_text(next(filter(None, values), values[-1]))

    return re.sub(r"\$\{\{(.*?)\}\}", expression, text)


def run_action(workspace, temporary, inputs, event_name="push", event=None, token="", variables=None):
    assert set(inputs) <= set(ACTION["inputs"])
    (temporary / "event.json").write_text(json.dumps(event or {}))
    (outputs := temporary / "outputs").write_text("")
    contexts = {"github": {"event": event or {}, "token": token}, "env": variables or {}}
    defaults = {name: expanded(spec.get("default", ""), contexts) for name, spec in ACTION["inputs"].items()}
    contexts["inputs"] = defaults | {name: as_text(value) for name, value in inputs.items()}
    # These tests may themselves be running on GitHub.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")} | {
        "GITHUB_ACTIONS": "true",
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_EVENT_NAME": event_name,
        "GITHUB_EVENT_PATH": str(temporary / "event.json"),
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_RUN_ID": "42",
        "GITHUB_STEP_SUMMARY": str(temporary / "summary.md"),
        "RUNNER_TEMP": str(temporary),
        **(variables or {}),
    }
    printed = ""
    for step in ACTION["runs"]["steps"]:
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=workspace / expanded(step.get("working-directory", "."), contexts),
            env=environment | {name: expanded(value, contexts) for name, value in step["env"].items()},
            capture_output=True,
            text=True,
        )
        printed += done.stdout + done.stderr
        if done.returncode:
            break
    return Outcome(done.returncode, printed, dict(line.split("=", 1) for line in outputs.read_text().splitlines()))
