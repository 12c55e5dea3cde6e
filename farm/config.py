"""Reads farm.toml, and turns backend names into full specifications. See docs/backends.md."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError, field_validator

from farm import plugins
from farm.dtypes import spelled
from farm.errors import UsageError, choose, unknown
from farm.protocol import BackendSpec
from farm.query import KEYS
from farm.words import Promise

MAX_BYTES = 1 << 20


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class _PromiseTable(_Table):
    ulp: float | None = None
    absolute: float | None = None
    finite_only: bool = False
    flushes_subnormals: bool = False
    accumulator: str | None = None

    @field_validator("accumulator")
    @classmethod
    def _spell(cls, name: str) -> str:
        return spelled(name)


class _BackendTable(_Table):
    kind: str | None = None
    context: str | None = None
    python: str | None = None
    env: dict[str, str] = {}
    device: str | None = None
    imports: list[str] = []
    memory: ByteSize | None = Field(default=None, ge=1 << 26)
    oclgrind: bool = True
    forms: int | None = Field(default=None, ge=1)
    promise: _PromiseTable = _PromiseTable()


class _File(_Table):
    accept_accuracy: bool = False
    backends: dict[str, _BackendTable] = {}


@dataclass(frozen=True)
class Backend:
    """A backend that a run can ask for."""

    spec: BackendSpec
    kind: str
    #: Whether the user named it, on the command line or in farm.toml. Then it may not be absent.
    required: bool
    #: How many forms of each operator it may compile, if farm.toml says.
    forms: int | None = None


@dataclass(frozen=True)
class Config:
    accept_accuracy: bool = False
    configured: dict[str, Backend] = field(default_factory=dict)

    def backends(self) -> dict[str, Backend]:
        """Every backend, the built-in ones first."""
        built_in = {
            name: Backend(BackendSpec(name, kind.implementation, kind.forkable), name, required=False)
            for name, kind in plugins.backend_kinds().items()
            if not kind.requires
        }
        return built_in | self.configured

    def select(self, options: Sequence[str]) -> list[Backend]:
        """The backends that `-b` names. If it names none: the configured ones, and those likely here."""
        known = self.backends()
        if not options:
            return [b for b in known.values() if b.required or plugins.backend_kinds()[b.kind].likely_here()]
        typed = " ".join(options).replace(",", " ").split() or [""]
        names = dict.fromkeys(choose("backend", name, known) for name in typed)
        return [replace(known[name], required=True) for name in names]


class _Mistake(Exception):
    """Something wrong at a path of keys in the file."""

    def __init__(self, keys: Sequence[str], message: object) -> None:
        super().__init__(str(message))
        self.keys = keys


def load(path: Path | None) -> Config:
    """Reads the given file, or else farm.toml if there is one."""
    if path is None:
        path = Path("farm.toml")
        if not path.exists():
            return Config()
    text = _read(path)
    try:
        return _interpret(tomllib.loads(text), path.absolute().parent)
    except tomllib.TOMLDecodeError as error:
        hint = " In a path, write / for \\." if "\\" in text and re.search("escape|hex", str(error)) else ""
        if re.search("[\u2018\u2019\u201c\u201d\u00a0]", text):
            hint = " The file has curly quotes or non-breaking spaces: type plain ones."
        line = re.search(r"at line (\d+)", str(error))
        place = line[1] if line else len(text.splitlines())
        raise UsageError(f"{path}:{place}: this is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise UsageError(f"{path}: its tables and arrays are nested too deeply to be read.") from None
    except _Mistake as mistake:
        keys = ".".join(mistake.keys)
        raise UsageError(f"{path}:{_line_of(mistake.keys, text)}: {keys}: {mistake}") from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the configuration {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than 1 MiB, the limit for a configuration.")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub("\r+\n?", "\n", data.decode("utf-16" if utf16 else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def _line_of(keys: Sequence[str], text: str) -> int:
    """The line where a path of keys ends. tomllib keeps no positions, so each key is sought in turn."""
    lines, number = text.split("\n"), 0
    for key in keys:
        pattern = re.compile(rf"^[^#]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=.\]]")
        number = next((n for n in range(number, len(lines)) if pattern.match(lines[n])), number)
    return number + 1


def _interpret(document: dict[str, Any], folder: Path) -> Config:
    try:
        file = _File.model_validate(document)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        keys = [key for key in first["loc"] if isinstance(key, str)]
        if first["type"] == "extra_forbidden":
            tables: dict[int, type[_Table]] = {1: _File, 3: _BackendTable, 4: _PromiseTable}
            table = tables[len(keys)]
            raise _Mistake(keys, unknown("key", keys[-1], table.model_fields)) from None
        problem = "this should be a table" if first["type"] in ("model_type", "dict_type") else first["msg"]
        raise _Mistake(keys, f"{problem[0].lower()}{problem[1:]}.") from None
    configured: dict[str, Backend] = {}
    for name, backend in file.backends.items():
        if name.lower() in configured:
            raise _Mistake(["backends", name], "another backend has this name, in another letter case.")
        configured[name.lower()] = _backend(name, backend, folder)
    return Config(file.accept_accuracy, configured)


def _backend(name: str, table: _BackendTable, folder: Path) -> Backend:
    def mistake(key: str, message: object) -> _Mistake:
        return _Mistake(["backends", name, key] if key else ["backends", name], message)

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise mistake("", "a backend's name is a letter and then up to 39 letters, digits, - or _.")
    if name.lower() in KEYS:
        raise mistake("", "a backend may not be named like a query key. Choose another name.")
    kinds = plugins.backend_kinds()
    if table.kind is None and name.lower() not in kinds:
        raise mistake("", f"it needs a kind, one of: {', '.join(kinds)}.")
    try:
        kind_name = choose("kind", table.kind or name, kinds)
    except UsageError as error:
        raise mistake("kind", error) from None
    kind = kinds[kind_name]
    for key in kind.requires:
        if not getattr(table, key):
            raise mistake("", f"a backend of kind {kind_name} needs the key {key}.")
    for variable, value in table.env.items():
        if not variable or "=" in variable or "\0" in variable + value:
            raise mistake("env", f"{variable!r} cannot be set in an environment.")
    try:
        promise = Promise(**table.promise.model_dump())
    except ValueError as error:
        raise mistake("promise", f"{error}.") from None
    if table.context is not None and not re.fullmatch(r".+:\w+", table.context):
        raise mistake("context", f"write FILE.py:FUNCTION or MODULE:FUNCTION, not {table.context!r}.")
    spec = BackendSpec(
        name.lower(),
        kind.implementation,
        kind.forkable and (not kind.compiles or table.device in (None, "cpu")),
        context=table.context and _context(table.context, folder),
        python=table.python and _interpreter(table.python, folder),
        env=table.env,
        device=table.device,
        imports=tuple(table.imports),
        promise=promise,
        oclgrind=table.oclgrind,
        folder=str(folder),
        memory=None if table.memory is None else int(table.memory),
    )
    return Backend(spec, kind_name, required=True, forms=table.forms)


def _beside(folder: Path, path: str) -> Path:
    # Not resolved: a virtual environment's python is a link, and following it leaves the environment.
    return folder / os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111  (Path's raises on ~nobody)


def _context(given: str, folder: Path) -> str:
    source, _, function = given.rpartition(":")
    return f"{_beside(folder, source)}:{function}" if source.endswith(".py") else given


def _interpreter(given: str, folder: Path) -> str:
    on_path = shutil.which(given) if re.fullmatch(r"[\w.-]+", given) else None
    return on_path or str(_beside(folder, given))
