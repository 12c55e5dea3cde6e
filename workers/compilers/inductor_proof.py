"""Decides from Inductor's schedule whether a generated kernel did a call's work."""

from collections.abc import Sequence
from dataclasses import dataclass

# A generated kernel that has only these ops just prepares the arguments of a library's kernel.
_DATA_MOVEMENT_OPS = frozenset(
    """
    _to_copy _unsafe_view clone copy copy_ empty expand permute reshape select slice squeeze t transpose unsqueeze view
    """.split()
)


@dataclass(frozen=True)
class Step:
    """One loop that Inductor generates, or one call of a library's kernel."""

    is_generated: bool
    ops: frozenset[str]
    #: The positions in the batch of the calls that it comes from.
    calls: frozenset[int]


def why_bypassed(steps: Sequence[Step]) -> str:
    """Why no generated kernel did the work of a call with these steps, or an empty string if one did."""
    generated = [step.ops for step in steps if step.is_generated]
    external = frozenset().union(*(step.ops for step in steps if not step.is_generated))
    if len(generated) == len(steps):
        return "" if steps else "Inductor generated no kernel for it"
    if all(ops <= _DATA_MOVEMENT_OPS | external for ops in generated):
        return f"Inductor left the work to {', '.join(sorted(external - _DATA_MOVEMENT_OPS or external))}"
    return ""


def why_bypassed_in_batch(steps: Sequence[Step], position: int) -> str | None:
    """The same for one call of a batch. It is None if that depends on steps that belong to no call, or to several."""
    own = [step for step in steps if step.calls == {position}]
    doubtful = [step for step in steps if not step.calls or {position} < step.calls]
    # A generated step can only turn a call into work, and a library call can only do the opposite.
    extremes = (own + [step for step in doubtful if step.is_generated is kind] for kind in (True, False))
    return why_bypassed(own) if len({bool(why_bypassed(each)) for each in extremes}) == 1 else None
