"""Tells from their text which of a user's files hold kernels or candidates, and which hold ordinary tests."""

import operator
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from .errors import UsageError, file_errors

_DECLARES_KERNELS = re.compile(rb"\bfarm\.(kernel|operator|model)\b|^\s*from farm import\b", re.MULTILINE)
_NAMED_LIKE_TESTS = re.compile(r"test_.*|.*_test")
_DEFINES_TESTS = re.compile(rb"^[ \t]*(async )?def test|^(import|from) (pytest|unittest)\b", re.MULTILINE)
_ASSERTS = re.compile(rb"^[ \t]+assert\b", re.MULTILINE)
_DEFINES_CANDIDATE = re.compile(rb"^[ \t]*(class ModelNew\b|ModelNew *=|from .*import .*\bModelNew\b)", re.MULTILINE)
_DEFINES_TASK = re.compile(rb"(?ms)\A(?=.*^(class Model\b|Model *=))(?=.*^(def get_inputs\b|get_inputs *=))")


def kernel_files(path: Path) -> list[Path]:
    """In a folder, only the files that mention the farm are run: the rest may be build scripts."""
    return [path] if path.is_file() else [file for file in _python_files(path) if _DECLARES_KERNELS.search(_text(file))]


def declares_operators(path: Path) -> bool:
    return any(b"farm.operator" in _text(file) for file in kernel_files(path))


def implements_operators(path: Path) -> bool:
    return any(b"implements=" in _text(file) for file in kernel_files(path))


def may_hold_tests(path: Path) -> bool:
    """Whether pytest should have a look. Only it knows, since a project can rename what counts as a test."""
    if path.is_file():
        text = _text(path)
        by_others = _NAMED_LIKE_TESTS.fullmatch(path.stem) or _ASSERTS.search(text)
        return bool(_DEFINES_TESTS.search(text) or (by_others and not _DECLARES_KERNELS.search(text)))
    return not kernel_files(path) or any(map(may_hold_tests, _python_files(path)))


def require_candidate(file: Path) -> None:
    if b"ModelNew" not in _text(file):
        raise UsageError(
            f"{file} has no ModelNew. A candidate defines that class, with the arguments of the task's Model."
        )


def holds_only_candidates(path: Path) -> bool:
    """Whether it has candidates in KernelBench's format, and neither kernels nor tests."""
    texts = [_text(file) for file in _files_at(path)]
    # A candidate often ends with a test of its author's.
    others = [text for text in texts if not (_DEFINES_CANDIDATE.search(text) or _DEFINES_TASK.match(text))]
    has_tests = any(map(_DEFINES_TESTS.search, others))
    has_kernels = any(re.search(rb"\bfarm\.(kernel|operator|model)\b", text) for text in texts)
    return any(map(_DEFINES_CANDIDATE.search, texts)) and not (has_tests or has_kernels)


def kernelbench_pairs(path: Path) -> dict[Path, Path]:
    """The task of each candidate: the one whose name begins most like its own, in its own folder if that has any."""
    texts = {file: _text(file) for file in _files_at(path)}
    candidates = [file for file, text in texts.items() if _DEFINES_CANDIDATE.search(text)]
    tasks = [file for file, text in texts.items() if _DEFINES_TASK.match(text) and file not in candidates]
    pairs = {}
    for file in candidates:
        near = [task for task in tasks if task.parent == file.parent] or tasks
        scores = {task: (_shared_words(task, file), -len(_words(task))) for task in near}
        best = [task for task in near if scores[task] == max(scores.values()) and (scores[task][0] or len(near) == 1)]
        # A candidate's own copy of its task comes last, because its author may have changed that too.
        if not best and _DEFINES_TASK.match(texts[file]):
            best = [file]
        if len(best) != 1:
            raise UsageError(f"it is not clear which task {file} is for. Name it like that task: relu.py, relu_new.py.")
        pairs[file] = best[0]
    return pairs


def _shared_words(one: Path, other: Path) -> int:
    return sum(accumulate(map(operator.eq, _words(one), _words(other)), operator.and_))


def _words(file: Path) -> list[str]:
    return re.findall(r"[a-z0-9]+", file.stem.lower())


def _files_at(path: Path) -> list[Path]:
    return [path] if path.is_file() else list(_python_files(path))


def _python_files(folder: Path) -> Iterator[Path]:
    with file_errors(f"read {folder}"):
        entries = sorted(folder.iterdir())
    for entry in entries:
        if entry.is_dir() and not (entry.is_symlink() or entry.name.startswith(".") or (entry / "pyvenv.cfg").exists()):
            yield from _python_files(entry)
        elif entry.is_file() and entry.suffix == ".py":
            yield entry


def _text(file: Path) -> bytes:
    with file_errors(f"read {file}"):
        return file.read_bytes()
