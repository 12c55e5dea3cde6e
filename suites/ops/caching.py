"""A cache that is bounded by the size of what it holds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar

T = TypeVar("T")


def bounded_cache(
    room: int, size_of: Callable[[T], int], at_least: int
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Keeps a function's `at_least` latest answers, and as many earlier ones as fit in `room`."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        kept: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

        def cached(*args: Hashable) -> T:
            if args in kept:
                kept.move_to_end(args)
                return kept[args][0]
            answer = function(*args)
            kept[args] = (answer, size_of(answer))
            left = room
            for key in list(kept)[-at_least - 1 :: -1]:
                if kept[key][1] > left:
                    del kept[key]
                else:
                    left -= kept[key][1]
            return answer

        return cached

    return decorate
