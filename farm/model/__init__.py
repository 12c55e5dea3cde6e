"""The types that every part of the farm shares. docs/architecture.md defines each."""

# ruff: noqa: F401, I001
# mypy: implicit-reexport
from .case import AXES, CALL_VARIANT, DEPTHS, LAYOUTS, MODEL_VARIANT, PROGRAM_VARIANTS, Case, Depth, Group
from .result import ERROR_CAP, FAILURES, JUDGED, REASONS, RULES, STACK_TITLE, STATUSES, Reason, Rule, Status
from .result import Detail, Promise, Result, Verdict, Worker, WorstElement, backend_of
