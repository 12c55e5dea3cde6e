"""Compares the results of a run with those of its base. See docs/checks.md."""
