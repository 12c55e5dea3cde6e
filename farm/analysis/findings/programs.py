"""Groups the failures of programs by what is left of each after shrinking.

For example, three programs that shrink to `flip` after `repeat`, with symbolic sizes, are one finding, whatever else
they held. A fourth that also needs `cat` joins them, because some programs cannot lose every op that is not to blame.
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
# Shrinking puts these in place of a step whose operator does not matter.
_STAND_INS = frozenset(("neg", "add"))


@dataclass(frozen=True)
class Signature:
    """The ops and the features that a failure needs."""

    ops: frozenset[str]
    features: tuple[str, ...]

    def explains(self, other: "Signature") -> bool:
        # Common ops alone would explain nearly every program.
        is_telling = bool(self.ops - _STAND_INS - UNINFORMATIVE_OPS) or len(self.features) > 1
        return self.features == other.features and (self.ops == other.ops or (is_telling and self.ops < other.ops))


def families(aten: Iterable[str]) -> frozenset[str]:
    """`add` for each of its overloads, in place or not."""
    return frozenset(name.partition(".")[0].removesuffix("_") for name in aten)


def signature_of(failure: Failure) -> Signature:
    assert failure.shrunk is not None
    ops, features = families(failure.shrunk["aten"]), tuple(failure.shrunk["features"])
    telling = ops - UNINFORMATIVE_OPS - _STAND_INS
    # If several features meet, the ops that any program has are not to blame. Otherwise nothing else may be.
    plain = frozenset() if len(features) > 1 else ops - UNINFORMATIVE_OPS - {"neg"} or ops - {"neg"}
    return Signature(telling or plain or (frozenset() if features else ops), features)


def by_signature(failures: Sequence[Failure]) -> dict[Signature, list[Failure]]:
    """The failures must have one symptom. If that holds an error's message, it names one cause already."""
    signatures = {failure: signature_of(failure) for failure in failures}
    groups: dict[Signature, list[Failure]] = {}
    for failure, own in sorted(signatures.items(), key=lambda x: (len(x[1].features), len(x[1].ops), sorted(x[1].ops))):
        has_message = failure.reason in ("raised", "build")
        groups.setdefault(next((x for x in groups if has_message or x.explains(own)), own), []).append(failure)
    return groups
