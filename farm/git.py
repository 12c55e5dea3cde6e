"""Asks git about the current folder. Having no git, or no repository, is not an error."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Checkout:
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, timeout=30, check=True)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip() or None


def commit_of(ref: str) -> str | None:
    return _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def checkout() -> Checkout:
    changes = _git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return Checkout(commit_of("HEAD"), _git("symbolic-ref", "--short", "--quiet", "HEAD"), bool(changes))
