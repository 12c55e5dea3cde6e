"""Presents runs and results: on a terminal, as JSON lines and as CSV."""
