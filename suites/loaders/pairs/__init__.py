"""Makes cases for a candidate and its reference, from one example of their arguments. See docs/verify.md.

`example` and `kernelbench` read the example. `space` infers the inputs that the reference takes, and `points` chooses
among them. `task` makes the reference's calls, `pair` adds a candidate, and `folder` is a suite of such pairs.
`weights` decides what the two share, and `patches` keeps them apart otherwise.
"""
