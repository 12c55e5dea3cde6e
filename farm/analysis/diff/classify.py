"""Decides what became of one case. It is a pure function of stored results."""

from __future__ import annotations

from collections.abc import Sequence

from . import Change, ChangeKind, ResultPair, ResultSummary

#: An error has grown markedly at this many times the base's, if it also uses this share of what is allowed.
GROWTH, NOTABLE_ERROR = 4, 0.05
#: A failure is graver at this many times the base's error, if its tries agree to within the second factor. The error
#: of a race or of unwritten memory varies by itself.
_GRAVER, _STEADY = 10, 2


def same_inputs(one: ResultSummary, other: ResultSummary) -> bool:
    """A crash leaves no digest."""
    return None in (one.digest, other.digest) or one.digest == other.digest


def is_flaky(sides: Sequence[ResultSummary]) -> bool:
    """Whether results of one code both pass and fail on the same inputs. Two ways of failing are no flake."""
    return any(a.status == "pass" and b.failed and same_inputs(a, b) for a in sides for b in sides)


def base_results(pair: ResultPair) -> list[ResultSummary]:
    """What the base did on the head's inputs. Its own checkout is nearer to the change than a stored run."""
    sides = [pair.base] if pair.base_tries is None else pair.base_tries
    return [x for x in sides if x and x.status != "missing" and pair.head and same_inputs(x, pair.head)]


def classify(pair: ResultPair) -> Change | None:
    """None where there is nothing to say."""
    found = _classify(pair)
    if found and pair.excuse:
        if not (pair.excuse_is_old and _is_worse_than_the_base(pair)):
            return Change("expected", pair.excuse, pair)
        found = found[0], f"{found[1]}. The base had this excuse already, so it does not count: {pair.excuse}"
    return found and Change(*found, pair)


def _is_worse_than_the_base(pair: ResultPair) -> bool:
    """Whether that has been shown. An excuse may be for some devices only, or for a failure that comes and goes."""
    head = pair.head
    if pair.other_device and pair.base_tries is None:
        return False
    if head is None or not head.failed:
        return True
    before = [x for x in base_results(pair) if x.status == "pass" or x.failed]
    if pair.flaked_before or (is_flaky([head, *pair.tries]) and not pair.base_tries):
        return False
    mildest = min((x for x in (head, *pair.tries) if x.failed), key=severity)
    return bool(before) and all(_is_graver(mildest, [head, *pair.tries], x) for x in before)


def _classify(pair: ResultPair) -> tuple[ChangeKind, str] | None:
    base, head = pair.base, pair.head
    if head is not None and head.status == "missing":
        return "infrastructure", head.message
    if head is not None and head.failed:
        return _failure(pair, head)
    if head is None or head.status != "pass":
        now = f"is now {head.status}: {head.message}" if head else "is no longer listed"
        passed = any(x and x.status == "pass" for x in ([base] if pair.base_tries is None else pair.base_tries))
        return ("stopped", f"it passed on the base, and {now}") if passed else None
    if base is None or not same_inputs(base, head):
        return None
    if base.failed:
        return "fixed", f"on the base: {_how(base)}"
    return _growth(base, head) if base.status == "pass" else None


def _failure(pair: ResultPair, head: ResultSummary) -> tuple[ChangeKind, str]:
    before = base_results(pair)
    flaked_before = pair.flaked_before or is_flaky(before)
    if is_flaky([head, *pair.tries]):
        passes = f"it passed {sum(x.status == 'pass' for x in pair.tries)} of {len(pair.tries)} more tries"
        if flaked_before:
            return "flaky", f"{passes}, and has flaked at the base or before"
        if not any(x.failed for x in before):
            return "new-flake", f"{passes}, and has never been seen to flake at the base"
    if pair.base_tries is not None and not pair.base_tries:
        return "new", "the base has no such case"
    if not before:
        others = any(x.status != "missing" for x in filter(None, [pair.base, *(pair.base_tries or ())]))
        return "unclassified", "the base ran it on other inputs" if others else "the base has no result for it"
    # What only sometimes failed, and now fails each time, has been broken by the change.
    always = bool(pair.tries) and all(x.failed for x in pair.tries) and not all(x.failed for x in before)
    if not pair.excuse and pair.base and pair.base.known and all(_exceeds(head, x) for x in before):
        return "new", f"it is worse than the known failure of the base, and no longer excused: {pair.base.known}"
    if not always and not all(_is_graver(head, pair.tries, x) for x in before):
        return "broken", f"on the base: {_how(next(x for x in before if x.failed))}"
    if any(x.status == "missing" for x in pair.tries):
        return "infrastructure", "its worker went away before the failure could be confirmed"
    again = f", and here it failed {len(pair.tries) + 1} times" if pair.tries else ""
    mildest = min(before, key=severity)
    size = (
        f", with an error of {mildest.error:.3g} that is now {head.error:.3g}" if _has_grown(head, (), mildest) else ""
    )
    return "new", f"on the base: {_how(mildest)}{size}{again}"


def _exceeds(head: ResultSummary, base: ResultSummary) -> bool:
    """Whether it fails as gravely but in another way, or by more. An expectation's bounds may then leave it out."""
    return severity(head) == severity(base) and (head.reason != base.reason or (head.error or 0) > (base.error or 0))


def _is_graver(head: ResultSummary, tries: Sequence[ResultSummary], base: ResultSummary) -> bool:
    # The same miss may get another reason from another release of the judge.
    relabelled = base.reason == "accuracy" and head.error and base.error and head.error <= base.error
    return (severity(head) > severity(base) and not relabelled) or _has_grown(head, tries, base)


def _has_grown(head: ResultSummary, tries: Sequence[ResultSummary], base: ResultSummary) -> bool:
    """Whether a failure of the same gravity misses by far more than it did."""
    errors = [x.error for x in (head, *tries) if x.failed and x.error]
    comparable = severity(head) == severity(base) and head.error and (base.rule == head.rule or base.rule is None)
    return bool(comparable and base.error and max(errors) / _STEADY <= min(errors) >= _GRAVER * max(base.error, 1))


def severity(side: ResultSummary) -> int:
    """A failure that has become graver is the change's doing."""
    return 0 if not side.failed else 1 if side.reason == "accuracy" else 2 if side.status == "fail" else 3


def _how(side: ResultSummary) -> str:
    return f"{side.status} ({side.reason})" if side.reason else side.status


def _growth(base: ResultSummary, head: ResultSummary) -> tuple[ChangeKind, str] | None:
    if base.rule == head.rule:
        before, now = base.error or 0, head.error or 0
        if now >= max(GROWTH * before, NOTABLE_ERROR):
            return "grew", f"from {before:.2g} to {now:.2g} of what is allowed"
    # Shares of different allowances cannot be compared.
    elif (head.ulp or 0) >= GROWTH * max(base.ulp or 0, 1):
        return "grew", f"from {base.ulp or 0:.3g} to {head.ulp:.3g} ULP"
    return None
