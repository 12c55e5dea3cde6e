"""The code under test: a function, a module, a module's class, or a file with `ModelNew`."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from farm.authoring import Fault
from farm.model.errors import UsageError
from farm.model.verification import Scope, Subject
from farm.system.user_code import load_file
from farm.system.user_modules import import_root

from .attributes import Snapshot
from .example import STATE, Extents
from .kernelbench import load_candidate
from .modules import CONSTRUCTION_SEED, Instances, functional, state_of
from .patches import Patches
from .sources import importable_name, source_of
from .task import TaskCalls


class Candidate:
    def __init__(self, load: Callable[[], Subject], task: TaskCalls, scope: Scope) -> None:
        """Raises a Fault if its file cannot be imported, which is how a kernel fails to compile."""
        self._example, self.scope = task.example, scope
        own = task.reference.modules() if isinstance(task.reference, nn.Module) else ()
        self._patches = Patches([task.reference] if isinstance(task.reference, type) else map(type, own))
        with self._patches.applied():
            self.code: Any = load()
            self._file = self.code if isinstance(self.code, Path) else None
            if self._file:
                task_file = task.spec.reference if isinstance(task.spec.reference, Path) else None
                try:
                    self.code, self.scope = load_candidate(self._file, task_file, scope)
                except UsageError as error:
                    raise Fault("build", str(error)) from None
        self._instances = Instances(self.code)
        #: The module that was last called and the key of its weights, and how it was before it had those weights.
        self._last_call: tuple[Any, object] = None, None
        self._before: Snapshot | None = None

    @property
    def is_module(self) -> bool:
        return isinstance(self.code, nn.Module) or (isinstance(self.code, type) and issubclass(self.code, nn.Module))

    def instance(self, extents: Extents) -> Any:
        """It is constructed for these sizes if it is a class."""
        with self._patches.applied():
            return self._instances.get(self._example, extents)

    def function(
        self, extents: Extents, names: Mapping[str, str], training: bool | None, weights_key: object
    ) -> Callable[..., Any]:
        """The constructor runs inside the first call, so that a crash in it is the candidate's.

        A module keeps what it caches from case to case, until `weights_key` says that it has other weights.
        """

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._patches.applied():
                instance = self._instances.get(self._example, extents)
                if not self.is_module:
                    return instance(*args, **kwargs)
                if self._last_call != (instance, weights_key):
                    self.forget_calls()
                    self._last_call, self._before = (instance, weights_key), Snapshot(instance)
                return functional(instance, names, training)(*args, **kwargs)

        return call

    def forget_calls(self) -> None:
        """Leaves a module as it was, without any copy of weights that were not its own."""
        if self._before:
            self._before.restore()
        self._last_call, self._before = (None, None), None

    def origin(
        self, extents: Extents, names: Mapping[str, str], training: bool | None, device: str, has_state: bool
    ) -> str | None:
        """The source of `function`, for a script."""
        if self._source is None:
            return None
        *statements, made = self._source.splitlines()
        if isinstance(self.code, type):
            statements.append(f"torch.manual_seed({CONSTRUCTION_SEED})")
            made += f"({', '.join(map(repr, self._example.init(extents)))})"
        if self.is_module:
            made += "" if device == "cpu" else f".to({device!r})"
            made += "" if training is None else f".train({training})"
        if not has_state:
            return "\n".join([*statements, made])
        shapes = {name: tuple(x.shape) for name, x in state_of(self._instances.at_hand(self._example, extents)).items()}
        views = {own: f".view({shapes[own]})" if own in shapes else "" for own in names.values()}
        state = ", ".join(f"{own!r}: kwargs[{STATE + name!r}]{views[own]}" for name, own in names.items())
        calling = [
            "def with_state(*args, **kwargs):",
            f"    state = {{{state}}}",
            f"    kwargs = {{key: x for key, x in kwargs.items() if not key.startswith({STATE!r})}}",
            "    return torch.func.functional_call(module, state, args, kwargs)",
        ]
        return "\n".join([*statements, f"module = {made}", *calling, "with_state"])

    @cached_property
    def _source(self) -> str | None:
        if self._file is None:
            return source_of(self.code)
        name = "ModelNew" if "ModelNew" in vars(load_file(self._file)) else "Model"
        return f"runpy.run_path({str(self._file)!r})[{name!r}]"

    @property
    def is_imported_by_scripts(self) -> bool:
        return bool(importable_name(self.code))

    @property
    def folder(self) -> str | None:
        """The folder from which its module is imported."""
        name = getattr(self.code, "__module__", None) or ""
        if not (file := getattr(sys.modules.get(name), "__file__", None)):
            return None
        return import_root(name, str(Path(file).resolve()))
