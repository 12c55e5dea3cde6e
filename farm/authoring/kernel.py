"""`farm.kernel`: how an author declares a kernel. docs/kernels.md explains each argument."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from farm.model import LAYOUTS, Promise
from farm.model.dtypes import parse_dtype
from farm.model.errors import UsageError, match_name

from .inputs import Choice, Input, Size
from .suite import Traits

LANGUAGES = ("opencl", "cuda", "metal")

T = TypeVar("T")
#: One setting for all languages, or one for each. A language that is left out gets the default.
PerLanguage: TypeAlias = T | Mapping[str, T]
Files = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Target:
    """What a kernel declares for one language."""

    sources: tuple[Path, ...]
    dtypes: tuple[str, ...]
    ranks: tuple[int, ...] | None
    layouts: tuple[str, ...]
    extensions: tuple[str, ...]
    options: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """What `farm.kernel` makes of a launcher."""

    name: str
    launcher: Callable[..., Any]
    targets: Mapping[str, Target]
    reference: Callable[..., Any] | None
    implements: str | None
    inputs: tuple[Input, ...]
    keywords: Mapping[str, Input]
    sizes: Mapping[str, Size]
    where: Callable[..., bool] | None
    takes_empty: bool
    include: tuple[Path, ...]
    defines: Mapping[str, object]
    type_macro: str | None
    fast_math: bool
    promise: Promise
    traits: Traits | None
    repeat: bool

    def declared(self, what: str) -> list[Any]:
        """The dtypes, ranks or layouts that it takes in any language."""
        return list(dict.fromkeys(x for target in self.targets.values() for x in getattr(target, what) or ()))


def kernel(
    *,
    sources: Mapping[str, Files],
    reference: Callable[..., Any] | None = None,
    implements: str | None = None,
    inputs: Sequence[Any] = (),
    keywords: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Size] | None = None,
    where: Callable[..., bool] | None = None,
    dtypes: PerLanguage[Sequence[object]] = ("float32",),
    ranks: PerLanguage[Iterable[int]] | None = None,
    layouts: PerLanguage[Sequence[str]] = ("contiguous",),
    takes_empty: bool = False,
    extensions: PerLanguage[Sequence[str]] = (),
    options: PerLanguage[Sequence[str]] = (),
    include: Files = (),
    defines: Mapping[str, object] | None = None,
    type_macro: str | None = None,
    fast_math: bool = False,
    promise: Promise | None = None,
    traits: Traits | None = None,
    repeat: bool = True,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Kernel]:
    """Declares a kernel, by decorating the function that launches it. Paths are relative to its file."""

    def declare(launcher: Callable[..., Any]) -> Kernel:
        title = validate_name("kernel", name or launcher.__name__)
        if implements is None and reference is None:
            raise UsageError(f"kernel {title} needs a reference=, or the torch operator that it implements=.")
        if not isinstance(sources, Mapping) or not sources:
            raise UsageError(f"kernel {title} needs sources= by language, such as {{'opencl': '{title}.cl'}}.")
        folder = Path(launcher.__code__.co_filename).resolve().parent

        def target(language: str, files: Files) -> Target:
            taken = [match_name("layout", x, (*LAYOUTS, "any")) for x in _for(language, layouts, ["contiguous"])]
            flags = _for(language, options, [])
            return Target(
                tuple(folder / file for file in as_tuple(files)),
                tuple(dict.fromkeys(map(parse_dtype, _for(language, dtypes, ["float32"])))),
                tuple(_for(language, ranks, [])) or None,
                LAYOUTS if "any" in taken else tuple(taken),
                tuple(_for(language, extensions, [])),
                tuple(word for flag in flags for word in shlex.split(flag)),
            )

        languages = {match_name("language", language, LANGUAGES): files for language, files in sources.items()}
        return Kernel(
            title,
            launcher,
            {language: target(language, files) for language, files in languages.items()},
            reference,
            implements,
            tuple(map(as_input, inputs)),
            {key: as_input(value) for key, value in (keywords or {}).items()},
            dict(sizes or {}),
            where,
            takes_empty,
            tuple(folder / path for path in as_tuple(include)),
            dict(defines or {}),
            type_macro,
            fast_math,
            promise or Promise(),
            traits,
            repeat,
        )

    return declare


def validate_name(what: str, name: str) -> str:
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise UsageError(f"{what} names have only letters, digits, dots, - and _, unlike {name!r}. Give it a name=.")
    return name


def as_tuple(setting: Any) -> list[Any]:
    """One item is as good as a list of one."""
    return list(setting) if isinstance(setting, Iterable) and not isinstance(setting, str) else [setting]


def _for(language: str, setting: Any, default: list[Any]) -> list[Any]:
    if isinstance(setting, Mapping):
        setting = {match_name("language", key, LANGUAGES): value for key, value in setting.items()}.get(language)
    return default if setting is None else as_tuple(setting)


def as_input(given: Any) -> Input:
    return given if isinstance(given, Input) else Choice((given,))
