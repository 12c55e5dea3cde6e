"""A script, wrapped as a bug report in Markdown."""

from __future__ import annotations

import re

from farm.protocol import Repro
from farm.words import Worker


def bug_report(case: str, column: str, repro: Repro, worker: Worker) -> str:
    verdict, op = repro.verdict, case.split("/")[1]
    facts = {"device": worker.device, "driver": worker.driver, **worker.versions, "torch build": worker.build}
    sections = [
        f"## {_code(op)} on {_code(column)}: {verdict.reason or verdict.status}",
        _fenced(verdict.message),
        "### To reproduce\n\nThis exits with an error while the bug exists, and with 0 once it is fixed.",
        _fenced(repro.script or "", "python"),
        "### Its output",
        _fenced(repro.output),
        "### Versions",
        _fenced("\n".join(f"{name}: {value}" for name, value in facts.items() if value)),
        f"Shrunk from the case {_code(case)}.",
    ]
    return "\n\n".join(sections) + "\n"


def _ticks(text: str, least: int) -> str:
    """More backticks than any run in the text, so that nothing in it can end the quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, pad = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{pad}{' '.join(text.split())}{pad}{ticks}"


def _fenced(text: str, language: str = "") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.strip()}\n{_ticks(text, 3)}"
