"""Asks git about the current folder. Having no git, or no repository, is not an error."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

_MOST_ANCESTORS = 5000
_CODE = (".py", ".c", ".cc", ".cpp", ".h", ".hpp", ".mm", ".cl", ".cu", ".cuh", ".metal")


@dataclass(frozen=True)
class Checkout:
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False


def _output(*arguments: str | Path, timeout: float = 60) -> bytes | None:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, timeout=timeout, check=True).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _git(*arguments: str | Path) -> str | None:
    return os.fsdecode(_output(*arguments) or b"").strip() or None


def _paths(root: Path, *arguments: str) -> list[Path] | None:
    listed = _output("-C", root, *arguments)
    return None if listed is None else [root / os.fsdecode(name) for name in listed.split(b"\0") if name]


def commit_of(ref: str, folder: Path = Path()) -> str | None:
    return _git("-C", folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def checkout(sources: Collection[Path] = ()) -> Checkout:
    """Code that git has yet to be told of makes it dirty if it lies in one of the `sources` folders."""
    changes = _git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    new = untracked(root) if sources and (root := top()) else []
    added = any(path.suffix in _CODE and any(map(path.is_relative_to, sources)) for path in new)
    return Checkout(commit_of("HEAD"), _git("symbolic-ref", "--short", "--quiet", "HEAD"), bool(changes) or added)


def top(folder: Path = Path()) -> Path | None:
    """The root of the repository that holds the folder."""
    found = _git("-C", folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def is_shallow() -> bool:
    return _git("rev-parse", "--is-shallow-repository") == "true"


def merge_base(commit: str) -> str | None:
    return _git("merge-base", "--end-of-options", "HEAD", commit)


def ancestors(commit: str) -> list[str]:
    """The commit, and then those before it. None comes before one that descends from it."""
    return (_git("rev-list", "--date-order", f"-n{_MOST_ANCESTORS}", "--end-of-options", commit, "--") or "").split()


def tracked(root: Path) -> list[Path] | None:
    return _paths(root, "ls-files", "-z", "--recurse-submodules")


def changed_files(root: Path, since: str) -> list[Path] | None:
    """Committed or not. A renamed file counts under both names."""
    changed = _paths(root, "diff", "-z", "--name-only", "--no-renames", "--end-of-options", since, "--")
    return None if changed is None else changed + untracked(root)


def untracked(root: Path) -> list[Path]:
    """Those that are not ignored."""
    found = _paths(root, "ls-files", "-z", "--others", "--exclude-standard") or []
    return [path for path in found if "__pycache__" not in path.parts]


def ignored(root: Path) -> list[Path]:
    return _paths(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard") or []


def clone(root: Path, commit: str, folder: Path) -> bool:
    """Checks a commit out in a new folder. Unlike a worktree, that leaves no trace in the repository."""
    steps: list[list[str | Path]] = [
        ["clone", "--quiet", "--shared", "--no-checkout", "--", root, folder],
        ["-C", folder, "checkout", "--quiet", "--detach", commit],
    ]
    return all(_output(*step, timeout=1800) is not None for step in steps)
