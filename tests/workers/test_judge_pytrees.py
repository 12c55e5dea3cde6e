"""Outputs are compared by their place in what the function returns."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass, replace

import pytest
import torch
from torch.utils import _pytree as pytree

from farm import Call

from .judging import outcome, uniform

X = uniform(3)
A, B, C = X + 1, X + 2, X + 3
Pair, Reversed, Other = (namedtuple("Pair", fields) for fields in ("low high", "high low", "first second"))


@dataclass
class Fields:
    low: torch.Tensor
    high: torch.Tensor


class Registered:
    def __init__(self, *parts):
        self.parts = parts


pytree.register_pytree_node(Registered, lambda x: (list(x.parts), None), lambda parts, _: Registered(*parts))


@pytest.mark.parametrize(
    ("expected", "observed", "found"),
    [
        (lambda a, b, c: {"a": a, "b": b}, OrderedDict(b=B, a=A), "pass"),
        (lambda a, b, c: {"a": a, "b": b}, {"b": A, "a": B}, "values"),
        (lambda a, b, c: {"a": a, "b": b}, {"a": A, "c": B}, "shape"),
        (lambda a, b, c: {"a": a, "b": b}, (A, B), "shape"),
        (lambda a, b, c: {"a": a, "b": None}, {"b": None, "a": A}, "pass"),
        (lambda a, b, c: [{1: a, "b": (b, c)}], ({"b": [B, C], 1: A},), "pass"),
        (lambda a, b, c: ((a, b), c), (A, (B, C)), "shape"),
        (lambda a, b, c: a, (A,), "shape"),
        (lambda a, b, c: Pair(a, b), (A, B), "pass"),
        (lambda a, b, c: Pair(a, b), Other(A, B), "pass"),
        (lambda a, b, c: Pair(a, b), Reversed(A, B), "shape"),
        (lambda a, b, c: Fields(a, b), Fields(A, B), "pass"),
        (lambda a, b, c: Fields(a, b), Fields(B, A), "values"),
        (lambda a, b, c: Registered(a, {"b": b, "c": c}), Registered(A, {"c": C, "b": B}), "pass"),
        (lambda a, b, c: Registered(a, b), Registered(B, A), "values"),
    ],
)
def test_a_pytree_is_compared_by_its_structure(expected, observed, found):
    def reference(x):
        return expected(x + 1, x + 2, x + 3)

    call = Call("mine", "float32", reference, (X,))
    assert outcome(call, observed) == found
    assert outcome(replace(call, reference=reference, custom=True), observed) == found
