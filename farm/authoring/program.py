"""What the farm needs to know about a call that is a program of several ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .suite import Call


@dataclass(frozen=True, kw_only=True)
class Program:
    """As `Call.program`, describes a generated function `f`. The call's arguments are named `x0`, `x1` and so on.

    - `source`: the definition of `f`, which returns a tuple.
    - `function`: `f` itself. A compiler gets only this.
    - `driver`: if the call does more than pass its arguments to `f`, the lines that compute `result` with it.
    - `drive(f, *args)`: runs those lines.
    - `dynamic`: the argument of that name for `torch.compile`.
    - `writes`: whether it may write to an argument, and `written`: the positions of those that it surely writes to.
    - `stand_ins`: the ATen ops that it has only where shrinking puts them, in place of steps whose op does not matter.
    - `features`: what it uses besides its ops, such as `symbolic sizes`.
    - `dtypes`: the floating-point dtypes that it computes in, and `precision`: the narrowest of them.
    - `finer`: for each result that owes nothing to that dtype, the narrowest that it does depend on, or `moves` if its
      elements are only moved. The keys are positions among the outputs and then the arguments.
    - `autocast`: whether it uses the CPU's autocast.
    - `gradients`: the positions of the outputs that are gradients.
    - `sharing`: the positions of the outputs for which torch defines what they share memory with.
    - `edits(call, output)`: edits that remove ops or features, given the position of a wrong output if there is one.
    - `resizings(call)`: edits that make its tensors smaller.
    - `edited(call, edit)`: the call after an edit, or after none. It raises `Unjudgeable` if that has no single
      right answer.
    """

    source: str
    function: Callable[..., Any]
    driver: tuple[str, ...]
    drive: Callable[..., Any] | None
    dynamic: bool | None
    writes: bool
    written: frozenset[int]
    stand_ins: tuple[str, ...]
    features: tuple[str, ...]
    dtypes: frozenset[str]
    precision: str
    finer: Mapping[int, str]
    autocast: bool
    gradients: frozenset[int]
    sharing: tuple[int, ...]
    edits: Callable[[Call, int | None], Sequence[tuple[Any, ...]]]
    resizings: Callable[[Call], Sequence[tuple[Any, ...]]]
    edited: Callable[[Call, tuple[Any, ...]], Call]
