"""Names each output of a function by its place in what the function returns.

Repro scripts quote this file, so it imports nothing of the farm's.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

_FIELD = re.compile(r"\[(\d+) (\w+)\]")


def outputs_by_path(returned: Any, path: str = "") -> dict[str, Any]:
    """The leaves of a pytree, in order. `{"a": (x, y)}` has the paths `['a'][0]` and `['a'][1]`.

    Lists and tuples are alike, and so are all mappings. A named tuple's fields are spelled like `[0 values]`.
    """
    from torch.utils import _pytree as pytree

    if isinstance(returned, Mapping):
        children = {f"[{key!r}]": x for key, x in returned.items()}
    elif isinstance(returned, (list, tuple)):
        names = getattr(returned, "__match_args__", ())
        children = {f"[{n} {names[n]}]" if n < len(names) else f"[{n}]": x for n, x in enumerate(returned)}
    elif dataclasses.is_dataclass(returned):
        children = {f".{field.name}": getattr(returned, field.name) for field in dataclasses.fields(returned)}
    elif pytree.tree_is_leaf(returned):
        return {path: returned}
    else:
        children = {f"<{n}>": x for n, x in enumerate(pytree.tree_leaves(returned, lambda x: x is not returned))}
    return {whole: x for step, child in children.items() for whole, x in outputs_by_path(child, path + step).items()}


def order_of(paths: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where among `paths` each of the `wanted` ones is. None if the two structures differ."""
    ours, theirs = ([_FIELD.sub(r"[\1]", path) for path in each] for each in (paths, wanted))
    if sorted(ours) != sorted(theirs):
        return None
    places = {path: n for n, path in enumerate(ours)}
    order = [places[path] for path in theirs]
    # Two named tuples may call their fields otherwise, but may not have the same fields in another order.
    our_names, their_names = ([_FIELD.sub(r".\2", path) for path in each] for each in (paths, wanted))
    swapped = sorted(our_names) == sorted(their_names) and [our_names[n] for n in order] != their_names
    return None if swapped else order
