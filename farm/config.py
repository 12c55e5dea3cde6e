"""Reads farm.toml, and turns backend names into full specifications. See docs/backends.md."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ByteSize, Field, field_validator

from farm import plugins, toml_file
from farm.dtypes import spelled
from farm.errors import UsageError, choose
from farm.protocol import BackendSpec
from farm.query import KEYS
from farm.toml_file import Mistake, Table
from farm.words import Promise


class _PromiseTable(Table):
    ulp: float | None = None
    absolute: float | None = None
    finite_only: bool = False
    flushes_subnormals: bool = False
    accumulator: str | None = None

    @field_validator("accumulator")
    @classmethod
    def _spell(cls, name: str) -> str:
        return spelled(name)


class _BackendTable(Table):
    kind: str | None = None
    context: str | None = None
    python: str | None = None
    env: dict[str, str] = Field(default={})
    device: str | None = None
    imports: list[str] = Field(default=[])
    memory: ByteSize | None = Field(default=None, ge=1 << 26)
    oclgrind: bool = True
    forms: int | None = Field(default=None, ge=1)
    promise: _PromiseTable = _PromiseTable()


class _File(Table):
    accept_accuracy: bool = False
    expectations: str | list[str] | None = None
    shipped_expectations: bool = True
    backends: dict[str, _BackendTable] = Field(default={})


@dataclass(frozen=True)
class Backend:
    """A backend that a run can ask for."""

    spec: BackendSpec
    kind: str
    #: Whether the user named it, on the command line or in farm.toml. Then it may not be absent.
    required: bool
    #: How many forms of each operator it may compile, if farm.toml says.
    forms: int | None = None

    @property
    def compiles(self) -> bool:
        return plugins.backend_kinds()[self.kind].compiles


@dataclass(frozen=True)
class Config:
    accept_accuracy: bool = False
    configured: dict[str, Backend] = field(default_factory=dict)
    expectations: Sequence[Path] = ()
    shipped_expectations: bool = True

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


def load(path: Path | None) -> Config:
    """Reads the given file, or else farm.toml if there is one."""
    if path is None:
        path = Path("farm.toml")
        if not path.exists():
            return _interpret({}, Path())
    return toml_file.load(path, "configuration", lambda document, _: _interpret(document, path.parent))


def _interpret(document: dict[str, Any], folder: Path) -> Config:
    tables: dict[int, type[Table]] = {1: _File, 3: _BackendTable, 4: _PromiseTable}
    file = toml_file.validated(_File, document, lambda depth: tables[depth].model_fields)
    named = [file.expectations] if isinstance(file.expectations, str) else file.expectations
    usual = [path for path in [folder / "expectations.toml"] if path.exists()]
    expectations = usual if named is None else [_beside(folder, path) for path in named]
    configured: dict[str, Backend] = {}
    for name, backend in file.backends.items():
        if name.lower() in configured:
            raise Mistake(["backends", name], "another backend has this name, in another letter case.")
        configured[name.lower()] = _backend(name, backend, folder.absolute())
    return Config(file.accept_accuracy, configured, expectations, file.shipped_expectations)


def _backend(name: str, table: _BackendTable, folder: Path) -> Backend:
    def mistake(key: str, message: object) -> Mistake:
        return Mistake(["backends", name, key] if key else ["backends", name], message)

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
