"""Decides what became of one case. It is a pure function of stored results."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice

from . import Change, Kind, Pair, Side

#: An error has grown markedly at this many times the base's, if it also uses this share of what is allowed.
GROWTH, NOTABLE_ERROR = 4, 0.05
_WORDS_COMPARED = 8


def same_inputs(one: Side, other: Side) -> bool:
    """A crash leaves no digest."""
    return None in (one.digest, other.digest) or one.digest == other.digest


def flakes(sides: Sequence[Side]) -> bool:
    """Whether results of one code both pass and fail on the same inputs. Two ways of failing are no flake."""
    return any(a.status == "pass" and b.failed and same_inputs(a, b) for a in sides for b in sides)


def base_results(pair: Pair) -> list[Side]:
    """What the base did on the head's inputs. Its own checkout is nearer to the change than a stored run."""
    sides = [pair.base] if pair.base_tries is None else pair.base_tries
    return [x for x in sides if x and x.status != "missing" and pair.head and same_inputs(x, pair.head)]


def classify(pair: Pair, accept_accuracy: bool = False) -> Change | None:
    """None where there is nothing to say."""
    found = _classify(pair, accept_accuracy)
    return found and Change(*found, pair)


def _classify(pair: Pair, accept_accuracy: bool) -> tuple[Kind, str] | None:
    base, head = pair.base, pair.head
    if head is None:
        return ("stopped", "it passed on the base, and is no longer listed") if _has_stopped(pair) else None
    if head.status == "missing":
        return "infrastructure", head.message
    if head.failed:
        if head.known or (accept_accuracy and head.reason == "accuracy"):
            return "expected", head.known or "farm.toml accepts failures of accuracy"
        return _failure(pair, head)
    if base is None:
        return None
    if head.status != "pass":
        if not _has_stopped(pair):
            return None
        why = f"it passed on the base, and is now {head.status}: {head.message}"
        return ("expected", head.known) if head.known else ("stopped", why)
    if not same_inputs(base, head):
        return None
    if base.failed:
        return "fixed", f"on the base: {_how(base)}"
    return _growth(base, head) if base.status == "pass" else None


def _has_stopped(pair: Pair) -> bool:
    """Not if it had already, and in the same way, on the base's own checkout."""
    now = pair.head and pair.head.status
    already = pair.base_tries is not None and all(side.status == now for side in pair.base_tries)
    return pair.base is not None and pair.base.status == "pass" and not already


def may_be_the_clones_fault(base: Side, head: Side) -> bool:
    """A clone lacks ignored files and submodules. If it gives no answer, that excuses only the very same failure."""
    gave_no_answer = base.failed and (base.status != "fail" or base.reason in ("raised", "build"))
    return gave_no_answer and head.failed and _gravity(base) >= _gravity(head) and _symptom(base) != _symptom(head)


def _symptom(side: Side) -> tuple[object, ...]:
    # Paths and numbers, such as of lines, differ between checkouts.
    words = (word for word in side.message.partition("\n")[0].split() if not re.search(r"[/\d]", word))
    return side.status, side.reason, *islice(words, _WORDS_COMPARED)


def _failure(pair: Pair, head: Side) -> tuple[Kind, str]:
    before = base_results(pair)
    flaked_before = pair.flaked_before or flakes(before)
    if flakes([head, *pair.tries]):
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
    if not always and any(x.failed and _gravity(x) >= _gravity(head) for x in before):
        return "broken", f"on the base: {_how(next(x for x in before if x.failed))}"
    if any(x.status == "missing" for x in pair.tries):
        return "infrastructure", "its worker went away before the failure could be confirmed"
    again = f", and here it failed {len(pair.tries) + 1} times" if pair.tries else ""
    return "new", f"on the base: {_how(min(before, key=_gravity))}{again}"


def _gravity(side: Side) -> int:
    """A failure that has become graver is the change's doing."""
    return 0 if not side.failed else 1 if side.reason == "accuracy" else 2 if side.status == "fail" else 3


def _how(side: Side) -> str:
    return f"{side.status} ({side.reason})" if side.reason else side.status


def _growth(base: Side, head: Side) -> tuple[Kind, str] | None:
    if base.rule == head.rule:
        before, now = base.error or 0, head.error or 0
        if now >= max(GROWTH * before, NOTABLE_ERROR):
            return "grew", f"from {before:.2g} to {now:.2g} of what is allowed"
    # Shares of different allowances cannot be compared.
    elif (head.ulp or 0) >= GROWTH * max(base.ulp or 0, 1):
        return "grew", f"from {base.ulp or 0:.3g} to {head.ulp:.3g} ULP"
    return None
