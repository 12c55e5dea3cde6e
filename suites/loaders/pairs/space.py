"""The inputs that a reference takes: its named sizes, and the values of each argument."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm import Unjudgeable
from farm.model.errors import UsageError, unknown_name_error

from .domains import Domain
from .example import MAX_ELEMENTS, Example, Extents, Slot
from .integers import is_used_as_number
from .patches import earlier_patch_used_by
from .probe import Domains, Prober, Trial
from .sizes import NamedSize, find_sizes, miniature, resized, units_of

_KEPT = Domain(structure="kept")
# Integers from 0 up to this are a mask.
_FLAGS = 2
_PAST_ANY_TABLE = 2 * MAX_ELEMENTS


@dataclass(frozen=True)
class Space:
    prober: Prober
    #: A point at which the reference runs. The slots that belong to no size always have these values.
    base: Extents
    sizes: tuple[NamedSize, ...]
    domains: Domains

    def extents(self, values: Mapping[str, int]) -> Extents:
        return resized(self.base, self.sizes, values)

    def with_equal(self, name: str, other: str) -> "Space":
        """The part of it in which the size `name` follows the size `other`."""
        sizes = {x.name: x for x in self.sizes}
        for unknown in {name, other} - sizes.keys():
            raise unknown_name_error("size", unknown, sizes, "the example")
        led, lead = sizes.pop(name), sizes.get(other)
        if lead is None or lead.example != led.example:
            raise UsageError(f"the size {name} can only follow another that it equals in the example, unlike {other}.")
        step, least = math.lcm(lead.step, led.step), max(lead.least, led.least)
        sizes[other] = replace(lead, factors={**lead.factors, **led.factors}, step=step, least=-(-least // step) * step)
        return replace(self, sizes=tuple(sizes.values()))

    def trial(self, values: Mapping[str, int]) -> Trial:
        return self.prober.run(self.extents(values), _with_plain_integers(self.prober.example, self.domains))


def infer_space(reference: Any, example: Example) -> Space:
    """Raises UsageError if the reference does not take its own example, and Unjudgeable if that is too large."""
    prober, domains = Prober(reference, example), dict(example.domains)
    if example.load is None:
        domains = {name: replace(x, structure=None) if x.structure == "kept" else x for name, x in domains.items()}

    def attempt(extents: Extents) -> Trial:
        return prober.run(extents, _with_plain_integers(example, domains))

    base = miniature(prober, units_of(prober, _fixed_slots(example, domains)), attempt)
    if base is None:
        base = example.extents
        if (elements := prober.elements(base)) > MAX_ELEMENTS:
            why = "".join(f" ({error})" for error in prober.errors()[:1])
            raise Unjudgeable(
                f"its arguments and weights have {elements:,} elements, the limit is {MAX_ELEMENTS:,}, and the "
                f"reference takes no smaller ones{why}. For a large module, give its class and init="
            )
        if not attempt(base) or attempt(base).has_nan:
            domains = _keeping_what_it_needs(prober, domains)
    plain = _with_plain_integers(example, domains)
    if patch := earlier_patch_used_by(reference, lambda: prober.call(base, prober.sample(base, plain))):
        raise Unjudgeable(f"the reference calls {patch}. Give the candidate as a file, or use isolate=True")
    if attempt(base).random and isinstance(prober.instance(base), torch.nn.Module):
        prober.training = False
        # If it is random in eval mode too, nothing is gained.
        prober.training = None if attempt(base).random else False
    sizes = find_sizes(prober, units_of(prober, _fixed_slots(example, domains)), base, attempt)
    space = Space(prober, base, tuple(sizes), domains)
    for name, tensor in example.tensors.items():
        if domains[name].structure not in ("kept", "normalised", "two values") and domains[name].low is not None:
            widen = _widest_floats if tensor.is_floating_point() else _widest_integers
            domains[name] = widen(space, name)
    return space


def _with_plain_integers(example: Example, domains: Domains) -> Domains:
    """While sizes are tried, all integers are their smallest, which is an index into a dimension of any size."""

    def plain(name: str, domain: Domain) -> Domain:
        if domain.structure or domain.low is None or example.leaves[name].is_floating_point():
            return domain
        return Domain(domain.low, domain.low + 1)

    return {name: plain(name, domain) for name, domain in domains.items()}


def _fixed_slots(example: Example, domains: Domains) -> set[Slot]:
    """A tensor that keeps its values keeps its shape. Offsets also fix the size of what they point into."""
    kept = {name: domain for name, domain in domains.items() if domain.structure == "kept"}
    ends = {domain.high - 1 for domain in kept.values() if domain.high}
    return {slot for slot, n in example.extents.items() if slot[0] in kept or n in ends}


def _keeping_what_it_needs(prober: Prober, observed: Domains) -> dict[str, Domain]:
    """The reference refuses values that are only like the example's, as `cholesky` does. Some must be kept."""
    example = prober.example
    domains = {name: _KEPT if example.load else domain for name, domain in observed.items()}
    if not (own := prober.run(example.extents, _with_plain_integers(example, domains))):
        if own.error.startswith("MemoryError"):
            raise Unjudgeable("the reference is too large to run in float64 on the CPU, and takes no smaller sizes")
        raise UsageError(f"the reference does not run on the CPU with the example's arguments: {own.error}")
    for name, domain in observed.items():
        trial = prober.run(example.extents, _with_plain_integers(example, domains | {name: domain}))
        if trial and trial.has_nan <= own.has_nan:
            domains[name] = domain
    return domains


def _widest_floats(space: Space, name: str) -> Domain:
    """Any values, or else positive ones, or else the example's range: the first that gives numbers, as for `log`."""
    observed = space.domains[name]
    before = space.prober.run(space.base, domains := _with_plain_integers(space.prober.example, space.domains))

    def works(domain: Domain) -> bool:
        trial = space.prober.run(space.base, {**domains, name: domain})
        return bool(trial) and trial.has_nan <= before.has_nan

    # A tensor of few elements may be drawn positive by chance, so each sign is tried by itself.
    positive, negative = (works(replace(observed, low=low, high=high)) for low, high in ((1, None), (None, -1)))
    if positive and negative and works(free := replace(observed, low=None, high=None)):
        return free
    return replace(observed, low=0, high=None) if positive and works(replace(observed, low=0, high=1)) else observed


def _widest_integers(space: Space, name: str) -> Domain:
    """Indices stay below the size that the reference holds them to, and lengths within the size that held them.

    Numbers get both signs. They keep their magnitude, because a larger one might overflow in the reference.
    """
    observed, example = space.domains[name], space.prober.example
    assert observed.low is not None and observed.high is not None
    domains = _with_plain_integers(example, space.domains)

    def takes(extents: Extents, value: int) -> bool:
        return bool(space.prober.run(extents, {**domains, name: Domain(value, value + 1)}))

    holding = sorted(_slots_of_sizes(space), key=lambda pair: example.extents[pair[1]])
    holding = [(size, slot) for size, slot in holding if example.extents[slot] >= observed.high - 1]
    for size, slot in holding:
        # One more step sets this size apart from others that are equal to it.
        points = [space.base, space.extents({size.name: space.base[slot] // size.factors[slot] + size.step})]
        if all(takes(x, x[slot] - 1) and not takes(x, x[slot]) for x in points):
            return replace(observed, high=None, below=slot)
    if observed.low >= 0 and observed.high <= _FLAGS:
        return observed
    if signed := _with_both_signs(space, name):
        return signed
    return replace(observed, below=holding[0][1]) if holding and observed.high > _FLAGS else observed


def _with_both_signs(space: Space, name: str) -> Domain | None:
    """None if the integers are places, or if the reference refuses some, as it refuses a divisor of zero."""
    prober, observed = space.prober, space.domains[name]
    assert observed.low is not None and observed.high is not None
    info, domains = torch.iinfo(prober.example.leaves[name].dtype), _with_plain_integers(prober.example, space.domains)
    before = prober.run(space.base, domains)
    reach = max(-observed.low, observed.high - 1, *(-x for x in observed.special))
    low, high = max(-reach, info.min), min(reach, info.max)
    # A negative count is refused before a huge one is allocated.
    for value in (low, 0, high, max(info.min, -_PAST_ANY_TABLE), min(info.max, _PAST_ANY_TABLE)):
        trial = prober.run(space.base, {**domains, name: Domain(value, value + 1)})
        if not trial or (trial.has_nan > before.has_nan and low <= value <= high):
            return None
    tensors = prober.sample(space.base, domains)
    return Domain(low, high + 1) if is_used_as_number(tensors[name], lambda: prober.call(space.base, tensors)) else None


def _slots_of_sizes(space: Space) -> Iterator[tuple[NamedSize, Slot]]:
    return ((size, slot) for size in space.sizes for slot in size.factors)
