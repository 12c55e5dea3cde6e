"""`farm.model`, which declares a whole network. docs/models.md has examples."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

from farm.model import Case
from farm.model.errors import UsageError
from farm.system.user_code import user_errors

from .kernel import validate_name

if TYPE_CHECKING:
    from torch import nn

Builder = Callable[[], Any]

_FORMS = "`module, (x,)`, `module, {'name': x}` or `module, (x,), {'name': y}`"


@dataclass(frozen=True, eq=False)
class Model:
    """A declared model. The fields are the arguments of `farm.model`. Calling it calls the function."""

    name: str
    function: Builder
    gradient: bool = True

    def __call__(self) -> Any:
        return self.function()

    def build(self) -> tuple[nn.Module, tuple[Any, ...], dict[str, Any]]:
        """The module, and the positional and keyword arguments of its example."""
        from torch import nn

        with self.reporting_errors():
            returned = self.function()
            match returned:
                case [nn.Module() as module, tuple() | list() as args]:
                    return module, tuple(args), {}
                case [nn.Module() as module, Mapping() as kwargs]:
                    return module, (), dict(kwargs)
                case [nn.Module() as module, tuple() | list() as args, Mapping() as kwargs]:
                    return module, tuple(args), dict(kwargs)
            parts = returned if isinstance(returned, (tuple, list)) and returned else [returned]
            found = ", ".join(type(part).__name__ for part in parts[:4])
            raise UsageError(f"it must return an nn.Module and its arguments, as {_FORMS}. It returned: {found}.")

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Turns an error of the model's code into one message, which names the model and the line."""
        function = inspect.unwrap(self.function)
        try:
            with user_errors(function.__code__.co_filename if inspect.isfunction(function) else repr(function)):
                yield
        except UsageError as error:
            raise UsageError(f"model {self.name}: {error}") from None


@dataclass(frozen=True)
class Submodule:
    """One call of a module inside a model, or of the model itself."""

    #: Its qualified name, such as `layers.1.linear2`. The model itself has none.
    name: str
    #: Its class, and which of its calls this is if it has several.
    description: str
    #: The case that makes this call alone, on the inputs that it gets on the CPU.
    case: Case
    #: What a message calls each of that case's outputs.
    outputs: tuple[str, ...]
    #: Whether other calls nearly cover it. It is then checked only if a later one is wrong.
    redundant: bool = False


@overload
def model(function: Builder, *, name: str | None = None, gradient: bool = True) -> Model: ...
@overload
def model(*, name: str | None = None, gradient: bool = True) -> Callable[[Builder], Model]: ...
def model(
    function: Builder | None = None, *, name: str | None = None, gradient: bool = True
) -> Model | Callable[[Builder], Model]:
    """Declares a model, as `@farm.model` on a function that returns a module, and then `args`, `kwargs` or both.

    Each distinct ATen call that the module makes is a case, and so is the whole module.

    - `name`: the default is the function's name.
    - `gradient`: whether to test the backward pass too.
    """

    def declare(function: Builder) -> Model:
        from torch import nn

        if isinstance(function, nn.Module) or not callable(function):
            raise UsageError(f"farm.model takes a function that returns {_FORMS}, not a {type(function).__name__}.")
        return Model(validate_name("model", name or getattr(function, "__name__", repr(function))), function, gradient)

    return declare if function is None else declare(function)


class CallablePackage(ModuleType):
    """The class of the private package `farm.model`, so that the same name is also the decorator."""

    __call__ = __wrapped__ = staticmethod(model)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle knows only plain modules, and sends this one with any function that names `farm` and `model`.
        return importlib.import_module, (self.__name__,)
