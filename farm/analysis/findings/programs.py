"""Groups the failures of programs by what is left of each after shrinking.

For example, three programs that shrink to `flip` after `repeat`, with symbolic sizes, are one finding, whatever else
they held. A fourth that also needs `cat` joins them, because some programs cannot lose every op that is not to blame.
And `mm` before `relu` joins `mm` before `tanh`, because compilers mostly treat all pointwise ops alike.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .table import Failure

#: Nearly every operator dispatches some of these, and they say nothing of where a fault lies.
UNINFORMATIVE_OPS = frozenset(
    """
    _local_scalar_dense _reshape_alias _to_copy _unsafe_view alias as_strided clone copy detach empty empty_like
    empty_strided expand fill full full_like lift_fresh new_empty new_empty_strided new_full new_ones new_zeros
    ones ones_like permute resize scalar_tensor select slice squeeze t transpose unsqueeze view zero zeros
    zeros_like
    """.split()
)


@dataclass(frozen=True)
class Signature:
    """The ops and the features that a failure needs."""

    ops: frozenset[str]
    features: tuple[str, ...]
    #: Whether it says enough to explain a program that needs more ops. Common ops alone would explain nearly all.
    is_telling: bool
    #: All of its ops, stand-ins included, and those of them that are pointwise.
    called: frozenset[str]
    pointwise: frozenset[str]

    def explains(self, other: "Signature") -> bool:
        return self.features == other.features and (self._is_part_of(other) or self._differs_only_in_pointwise(other))

    def _is_part_of(self, other: "Signature") -> bool:
        return self.ops <= other.ops and (self.is_telling or not other.is_telling)

    def _differs_only_in_pointwise(self, other: "Signature") -> bool:
        # A pointwise op that fails all by itself has its own bug, so two must have something more in common.
        is_alike = len(self.features) > 1 or (len(self.called) > 1 and not self.called.isdisjoint(other.called))
        both_have_one = self.ops & self.pointwise and other.ops & other.pointwise
        return bool(is_alike and both_have_one) and self.ops - self.pointwise == other.ops - other.pointwise


def families(aten: Iterable[str]) -> frozenset[str]:
    """`add` for each of its overloads, in place or not, and `split` for `split_with_sizes`."""
    return frozenset(name.partition(".")[0].removesuffix("_").removesuffix("_with_sizes") for name in aten)


def signature_of(failure: Failure) -> Signature:
    shrunk = failure.shrunk
    assert shrunk is not None
    called, features = families(shrunk["aten"]), tuple(shrunk["features"])
    needed = called - set(shrunk["stand_ins"])
    # Where several features meet, the ops that any program has are not to blame.
    is_telling = bool(telling := needed - UNINFORMATIVE_OPS) or len(features) > 1
    if is_telling:
        ops = telling
    elif needed or features:
        # Such as a write through a slice, or any write to aliased inputs.
        ops = needed
    else:
        # Only stand-ins are left, so they are what is wrong.
        ops = called
    return Signature(ops, features, is_telling, called, families(shrunk["pointwise"]))


def by_signature(failures: Sequence[Failure]) -> dict[Signature, list[Failure]]:
    """The failures must have one symptom. If that holds an error's message, it names one cause already."""
    signatures = {failure: signature_of(failure) for failure in failures}
    groups: dict[Signature, list[Failure]] = {}
    for failure, own in sorted(signatures.items(), key=lambda x: (len(x[1].features), len(x[1].ops), sorted(x[1].ops))):
        has_message = failure.reason in ("raised", "build")
        groups.setdefault(next((x for x in groups if has_message or x.explains(own)), own), []).append(failure)
    return groups
