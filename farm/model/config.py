"""Reads farm.toml, and turns backend names into full specifications. See docs/backends.md."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ByteSize, Field, JsonValue

from . import DEPTHS, Promise, cron, durations, registry, toml_file, wheels
from .dtypes import normalize_dtype, parse_narrowed
from .errors import UsageError, match_name
from .protocol import BackendKind, BackendSpec
from .query import KEYS, Query, parse_case_query
from .toml_file import InvalidEntry, Strings, Table, at

_TARGET = re.compile(r".+:\w+")
# Each call of a batch adds frames to Python's stack.
_MAX_BATCH = 64
#: The kind of every backend that is a user's own class. That class may use a GPU, so its executors are not forked.
_CUSTOM = BackendKind(
    "", forkable=False, how_to_get="", likely_here=lambda: False, takes_torch_device=True, takes=("options", "batch")
)


class _PromiseTable(Table):
    ulp: float | None = None
    absolute: float | None = None
    finite_only: bool = False
    flushes_subnormals: bool = False
    accumulator: Annotated[str, AfterValidator(normalize_dtype)] | None = None


class _BackendTable(Table):
    kind: str | None = None
    context: str | None = None
    python: str | None = None
    env: dict[str, str] = Field(default={})
    device: str | None = None
    imports: list[str] = Field(default=[])
    memory: ByteSize | None = Field(default=None, ge=1 << 26)
    oclgrind: bool = True
    setup: str | None = Field(default=None, min_length=1)
    wheels: Strings = Field(default=[])
    forms: int | None = Field(default=None, ge=1)
    batch: int | None = Field(default=None, ge=1, le=_MAX_BATCH)
    compiler: str | None = None
    lower: str | None = None
    mode: str | None = None
    options: dict[str, JsonValue] = Field(default={})
    executors: int | None = Field(default=None, ge=1)
    narrows: Strings = Field(default=[])
    promise: _PromiseTable = _PromiseTable()


class Schedule(Table):
    cron: str
    timezone: str = "UTC"
    update: str | None = None
    suites: Strings = Field(default=[])
    backends: Strings = Field(default=[])
    query: str = ""
    depth: str = "deep"
    seed: int = Field(default=0, ge=-(2**63), lt=2**63)
    #: How long to spend on bisecting the new findings, such as `30m`.
    bisect: str | None = None
    #: How long to go on with new programs.
    explore: str | None = None
    #: The name of the variable that holds the webhook's URL, which is a secret.
    webhook_env: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w*$")

    def next_time(self) -> datetime | None:
        return cron.next_time(self.cron, self.timezone, datetime.now(UTC))


class _File(Table):
    accept_accuracy: bool = False
    expectations: Strings | None = None
    shipped_expectations: bool = True
    backends: dict[str, _BackendTable] = Field(default={})
    changes: dict[str, Strings] = Field(default={})
    schedules: dict[str, Schedule] = Field(default={})


@dataclass(frozen=True)
class BackendConfig:
    """A backend that a run can ask for."""

    spec: BackendSpec
    kind: str
    #: Whether the user named it, on the command line or in farm.toml. Then it may not be absent.
    required: bool
    #: How many forms of each operator it may compile, if farm.toml says.
    forms: int | None = None

    @property
    def kind_info(self) -> BackendKind:
        return _CUSTOM if self.spec.custom else registry.backend_kinds()[self.kind]

    @property
    def hardware(self) -> str:
        """The name under which a host offers the device that it runs on."""
        if self.spec.device and self.kind_info.takes_torch_device:
            device = self.spec.device.partition(":")[0]
            return "metal" if device == "mps" else device
        return self.kind_info.hardware


@dataclass(frozen=True)
class Config:
    accept_accuracy: bool = False
    configured: dict[str, BackendConfig] = field(default_factory=dict)
    expectations: Sequence[Path] = ()
    shipped_expectations: bool = True
    path: Path | None = None
    #: For each pattern of paths, relative to the file: the queries that select the cases which a change there affects.
    changes: dict[str, list[Query]] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)

    def backends(self) -> dict[str, BackendConfig]:
        """Every backend, the built-in ones first."""
        built_in = {
            name: BackendConfig(BackendSpec(name, kind.implementation, kind.forkable, batch=_batch(kind)), name, False)
            for name, kind in registry.backend_kinds().items()
            if not kind.requires
        }
        return built_in | self.configured

    def select(self, options: Sequence[str], offered: Collection[str] | None = None) -> list[BackendConfig]:
        """The backends that `-b` names. If it names none: the configured ones, and those offered or likely here."""
        known = self.backends()
        if options:
            typed = " ".join(options).replace(",", " ").split() or [""]
            names = dict.fromkeys(match_name("backend", name, known) for name in typed)
            chosen = [replace(known[name], required=True) for name in names]
        elif offered is None:
            chosen = [b for b in known.values() if b.required or b.kind_info.likely_here()]
        else:
            chosen = [
                replace(b, required=True) for name, b in known.items() if b.required or name in (offered or ["cpu"])
            ]
        return [replace(b, spec=_with_wheels(b.spec)) if b.spec.wheel_patterns else b for b in chosen]


def _batch(kind: BackendKind) -> int:
    return kind.batch if kind.compiles else 1


def _with_wheels(spec: BackendSpec) -> BackendSpec:
    try:
        return replace(spec, wheels=tuple(wheels.find_wheels(spec.wheel_patterns).values()))
    except wheels.AmbiguousWheels as why:
        if spec.setup:
            # The setup may still build them, or remove the old ones.
            return spec
        raise UsageError(f"wheels of backend {spec.name}: {why}.") from None


def load(path: Path | None) -> Config:
    """Reads the given file, or else farm.toml if there is one."""
    if path is None:
        path = Path("farm.toml")
        if not path.exists():
            return _interpret({}, Path())
    config = toml_file.load(path, "configuration", lambda document, _: _interpret(document, path.parent))
    return replace(config, path=path.parent.resolve() / path.name)


def _interpret(document: dict[str, Any], folder: Path) -> Config:
    tables: dict[int, list[type[Table]]] = {1: [_File], 3: [_BackendTable, Schedule], 4: [_PromiseTable]}
    file = toml_file.validate(_File, document, lambda depth: [key for x in tables[depth] for key in x.model_fields])
    usual = [path for path in [folder / "expectations.toml"] if path.exists()]
    expectations = usual if file.expectations is None else [_resolve_path(folder, x) for x in file.expectations]
    configured: dict[str, BackendConfig] = {}
    for name, backend in file.backends.items():
        if name.lower() in configured:
            raise InvalidEntry(["backends", name], "another backend has this name, in another letter case.")
        configured[name.lower()] = _backend(name, backend, folder.resolve())
    changes = {}
    for pattern, given in file.changes.items():
        with at("changes", pattern):
            changes[pattern] = list(map(parse_case_query, given))
    for name, schedule in file.schedules.items():
        _check_schedule(name, schedule)
    return Config(
        file.accept_accuracy, configured, expectations, file.shipped_expectations, None, changes, file.schedules
    )


def _check_schedule(name: str, schedule: Schedule) -> None:
    with at("schedules", name, "query"):
        parse_case_query(schedule.query)
    with at("schedules", name, "timezone"):
        cron.parse_timezone(schedule.timezone)
    with at("schedules", name, "cron"):
        schedule.next_time()
    with at("schedules", name, "bisect"):
        durations.parse_seconds(schedule.bisect or "0", "it", "s")
    with at("schedules", name, "explore"):
        durations.parse_seconds(schedule.explore or "0", "it", "s")
    with at("schedules", name, "depth"):
        match_name("depth", schedule.depth, DEPTHS)


def _backend(name: str, table: _BackendTable, folder: Path) -> BackendConfig:
    def invalid(key: str, message: object) -> InvalidEntry:
        return InvalidEntry(["backends", name, key] if key else ["backends", name], message)

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise invalid("", "a backend's name is a letter and then up to 39 letters, digits, - or _.")
    if name.lower() in KEYS:
        raise invalid("", "a backend may not be named like a query key. Choose another name.")
    kinds = registry.backend_kinds()
    if table.kind is None and name.lower() not in kinds:
        raise invalid("", f"it needs a kind, one of: {', '.join(kinds)}.")
    kind_name = table.kind or name
    if custom := ":" in kind_name or kind_name.endswith(".py"):
        if not _TARGET.fullmatch(kind_name):
            raise invalid("kind", f"write FILE.py:CLASS or MODULE:CLASS, not {kind_name!r}.")
        kind = replace(_CUSTOM, implementation=_resolve_target(kind_name, folder))
    else:
        with at("backends", name, "kind"):
            kind = kinds[kind_name := match_name("kind", kind_name, kinds)]
    for key in kind.requires:
        if not getattr(table, key):
            raise invalid("", f"a backend of kind {kind_name} needs the key {key}.")
    for key in ("compiler", "lower", "mode", "options", "batch"):
        if getattr(table, key) and key not in (*kind.requires, *kind.takes):
            raise invalid(key, f"a backend of kind {kind_name} does not take this key.")
    if table.device and kind.infers_only and "device" not in kind.takes:
        raise invalid("device", f"a backend of kind {kind_name} does not take this key. Use `options`.")
    if table.lower is not None and not _TARGET.fullmatch(table.lower):
        raise invalid("lower", f"write FILE.py:FUNCTION or MODULE:FUNCTION, not {table.lower!r}.")
    option = str(table.options.get(kind.hook_option, "")) if kind.hook_option else ""
    hook = table.compiler or table.lower or (option if _TARGET.fullmatch(option) else None)
    if hook and (hook.endswith(".py") or ":" in hook) and not _TARGET.fullmatch(hook):
        raise invalid("compiler", f"write a name that torch.compile knows or FILE.py:FUNCTION, not {hook!r}.")
    for variable, value in table.env.items():
        if not variable or "=" in variable or "\0" in variable + value:
            raise invalid("env", f"{variable!r} cannot be set in an environment.")
    try:
        promise = Promise(**table.promise.model_dump())
    except ValueError as error:
        raise invalid("promise", f"{error}.") from None
    if table.context is not None and not _TARGET.fullmatch(table.context):
        raise invalid("context", f"write FILE.py:FUNCTION or MODULE:FUNCTION, not {table.context!r}.")
    with at("backends", name, "narrows"):
        narrows = tuple(map(parse_narrowed, table.narrows))
    spec = BackendSpec(
        name.lower(),
        kind.implementation,
        kind.forkable and (not kind.compiles or table.device in (None, "cpu")),
        context=table.context and _resolve_target(table.context, folder),
        python=table.python and _interpreter(table.python, folder),
        env=table.env,
        device=table.device,
        imports=tuple(table.imports),
        promise=promise,
        oclgrind=table.oclgrind,
        setup=table.setup,
        wheel_patterns=tuple(str(_resolve_path(folder, x)) for x in table.wheels),
        folder=str(folder),
        memory=None if table.memory is None else int(table.memory),
        custom=custom,
        narrows=narrows,
        executors=table.executors,
        hook=hook and _resolve_target(hook, folder),
        mode=table.mode,
        options=table.options,
        batch=table.batch or _batch(kind),
    )
    return BackendConfig(spec, kind_name, required=True, forms=table.forms)


def _resolve_path(folder: Path, path: str) -> Path:
    # Not resolved: a virtual environment's python is a link, and following it leaves the environment.
    return folder / os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111  (Path's raises on ~nobody)


def _resolve_target(given: str, folder: Path) -> str:
    """Makes the path in FILE.py:NAME absolute."""
    source, _, name = given.rpartition(":")
    return f"{_resolve_path(folder, source)}:{name}" if source.endswith(".py") else given


def _interpreter(given: str, folder: Path) -> str:
    on_path = shutil.which(given) if re.fullmatch(r"[\w.-]+", given) else None
    return on_path or str(_resolve_path(folder, given))
