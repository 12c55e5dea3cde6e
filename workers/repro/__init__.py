"""Shrinks a failing case and writes it as a standalone script. See docs/findings.md.

`shrink` runs beside the supervisor and needs no torch. The other modules run in executors.
"""
