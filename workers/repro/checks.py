"""The ends of scripts: they print what was expected and observed, and exit with whether the bug is there."""

from __future__ import annotations

import math

import torch

from farm.model import ERROR_CAP, Verdict

from .literals import number

# Relative. It is used only if the verdict does not tell what the judge allowed.
_DEFAULT_TOLERANCE = 2.0**-9


def survival(verdict: Verdict, call: list[str], timeout: float) -> list[str] | None:
    """The check for a call that crashes, hangs, raises or fails to raise. None for any other failure."""
    indented = [f"    {line}" for line in call]
    if verdict.reason == "not-raised":
        return [
            'print("expected an error")',
            "try:",
            *indented,
            "except Exception as error:",
            '    print("observed", repr(error))',
            "else:",
            '    print("observed none")',
            "    sys.exit(1)",
        ]
    start = ['print("expected the call to return", flush=True)']
    if verdict.reason in ("raised", "build"):
        caught = ["except Exception as error:", '    print("observed", type(error).__name__, error)', "    sys.exit(1)"]
        return [*start, "try:", *indented, *caught, 'print("observed that it did")']
    if verdict.status == "timeout":
        start.append(f"faulthandler.dump_traceback_later({timeout:g}, exit=True)")
    if verdict.status == "crash":
        start.append("faulthandler.enable()")
    return [*start, *call, 'print("observed that it did")'] if verdict.status != "fail" else None


def equality(expected: str, observed: str) -> list[str]:
    return [
        f"expected, observed = {expected}, {observed}",
        'print("expected", expected, "observed", observed)',
        "sys.exit(observed != expected)",
    ]


def element(verdict: Verdict, observed: str, dtype: torch.dtype) -> list[str]:
    """Compares the element that was worst with its right value, with the judge's tolerance."""
    assert verdict.worst is not None
    expected, seen = (_parse_number(text) for text in (verdict.worst.expected, verdict.worst.observed))
    if isinstance(expected, float) and dtype.is_floating_point and abs(expected) > torch.finfo(dtype).max:
        expected = torch.tensor(expected, dtype=torch.float64).to(dtype).item()
    allowed = (verdict.detail or {}).get("allowed")
    if allowed is None:
        measured = verdict.error and math.isfinite(abs(seen - expected)) and verdict.error < ERROR_CAP / 10
        allowed = (
            abs(seen - expected) / verdict.error if measured and verdict.error else abs(expected) * _DEFAULT_TOLERANCE
        )
    if expected != expected:
        right = "observed != observed"
    elif expected == seen == 0:
        right = "repr(observed) == repr(expected)"
    elif isinstance(expected, int) or not math.isfinite(abs(expected)) or allowed < _smallest_subnormal(dtype):
        right = "observed == expected"
    else:
        right = f"abs(observed - expected) <= {allowed:.3g}"
    return [
        f"expected, observed = {number(expected)}, {observed}",
        'print("expected", expected, "observed", observed)',
        f"sys.exit(0 if {right} else 1)",
    ]


def _smallest_subnormal(dtype: torch.dtype) -> float:
    info = torch.finfo(dtype if dtype.is_floating_point or dtype.is_complex else torch.float64)
    return info.tiny * info.eps


def _parse_number(text: str) -> int | float | complex:
    return complex(text) if "j" in text else int(text) if text.lstrip("-").isdigit() else float(text)
