"""Runs a change's cases, and finds out which of their failures the change caused. See docs/checks.md."""
