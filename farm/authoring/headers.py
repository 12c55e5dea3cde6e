"""Reads a kernel's `#include` lines, to tell which files it is made from without a compiler."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from pathlib import Path

from .kernel import Kernel, Target

HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')

_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_READS_A_FILE = re.compile(r"^[ \t\f]*(?:#|%:)[ \t]*(?:include_next|include|import|embed)\b[ \t]*(.*)", re.MULTILINE)
_FOLDER_FLAGS = ("-I", "--include-path", "-isystem", "-iquote", "-idirafter")
_FILE_FLAGS = ("-include", "--pre-include", "-imacros", "--options-file", "-optf", "@")
_MOST_BYTES = 16 << 20


def strip_comments(text: str) -> str:
    """It keeps the number of lines."""
    return _STRING_OR_COMMENT.sub(lambda x: x[0] if x[0][0] == '"' else " " + "\n" * x[0].count("\n"), text)


def flag_values(options: Sequence[str], *flags: str) -> list[str]:
    """What these flags are given, whether as `-I x`, `-Ix` or `--include-path=x`."""
    return [
        option[len(flag) :].removeprefix("=") or following
        for option, following in zip(options, [*options[1:], ""], strict=False)
        for flag in flags
        if option.startswith(flag)
    ]


def kernel_sources(kernel: Kernel) -> set[Path] | None:
    """Its sources in all languages, and every file that they may include. None if reading cannot tell."""
    found: set[Path] = set()
    for target in kernel.targets.values():
        try:
            files = _followed(target, kernel.include)
        except OSError:
            return None
        if files is None:
            return None
        found |= files
    return found


def _followed(target: Target, include: Sequence[Path]) -> set[Path] | None:
    if flag_values(target.options, *_FILE_FLAGS):
        return None
    given = [Path(folder).absolute() for folder in flag_values(target.options, *_FOLDER_FLAGS)]
    # Compilers differ in where they look first, and some look in the current folder, so each candidate counts.
    folders = [*(path.parent for path in target.sources), *include, *given, Path.cwd()]
    # A source that is missing for one language includes nothing, and matters once it appears.
    pending = [path for path in target.sources if path.exists()]
    seen: set[tuple[Path, Path]] = set()
    while pending:
        path = pending.pop()
        # A link's includes are looked for beside the link, or beside what it points to.
        if (place := (path.parent.resolve(), path.resolve())) in seen:
            continue
        seen.add(place)
        if path.stat().st_size > _MOST_BYTES:
            return None
        text = _spliced(path.read_bytes())
        live = _READS_A_FILE.findall(strip_comments(text))
        # What only looks like a comment, after a quotation mark in a character literal, must not hide a header.
        for operand in {*live, *_READS_A_FILE.findall(text)}:
            header = HEADER.match(operand)
            candidates = [x / (header[1] or header[2]) for x in (place[0], place[1].parent, *folders)] if header else []
            existing = [candidate for candidate in candidates if candidate.is_file()]
            # Only a header in angle brackets can be taken for the compiler's own.
            if operand in live and not (existing or (header and header[2])):
                return None
            pending += existing
    return {path.resolve() for path in target.sources} | {file for _, file in seen}


def _spliced(data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return re.sub("\r+\n?", "\n", text).replace("\\\n", "")
