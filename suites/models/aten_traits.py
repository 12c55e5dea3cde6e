"""What the judge needs to know about an ATen op. `ops/traits.py` has the same facts by OpInfo's names."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from farm import Call, Traits

_MOVES = """
    _local_scalar_dense _to_copy _unsafe_index _unsafe_view cat clone constant_pad_nd copy embedding flip gather index
    index_select masked_fill masked_select pixel_*shuffle repeat roll select_backward slice_backward stack tril triu
    where
"""
_COMPARISONS = "eq ge gt hardshrink le lt ne threshold threshold_backward"
_EXACT = (
    f"{_COMPARISONS} amax amin argmax argmin clamp* hardtanh max maximum *max_pool?d *with_indices min minimum relu"
)
_RESAMPLES = "*upsample_* grid_sampler*"
# These take arguments like the operator of the same name, whose traits say how ties may be broken.
_ORDERING = "cummax cummin kthvalue median mode sort topk"
# Each device chooses what the outputs after the first hold.
_SAVES_SCRATCH = """
    _ctc_loss _embedding_bag _embedding_bag_forward_only _scaled_dot_product_*_for_cpu log_sigmoid_forward
    multilabel_margin_loss_forward
"""
_FACTORISES = "*cholesky* *linalg_det *linalg_eig* *linalg_inv* *linalg_l* *linalg_[pqs]* *triangular_solve"
#: The arguments whose values have a meaning. They never get hard values.
TAME_ARGUMENTS = ("attn_mask", "boundaries", "grid", "running_mean", "running_var", "sorted_sequence", "target")


def _pooled(call: Call, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Any of several equal elements may be the maximum, so the indices are judged by what they point to."""
    values, indices = outputs
    first = -2 if "2d" in call.op else -3
    return [values, call.args[0].double().flatten(first).gather(-1, indices.flatten(first))]


_TRAITS_BY_PATTERN: list[tuple[str, dict[str, Any]]] = [
    (_MOVES, {"kind": "moves"}),
    (_EXACT, {"kind": "exact"}),
    (_COMPARISONS, {"compares": True}),
    ("as_strided view_as_complex", {"reads_storage": True}),
    ("native_*_norm _native_batch_norm_legit* _batch_norm_with_update", {"saves": True}),
    (f"{_RESAMPLES} _fft_* arange linspace", {"normwise": True}),
    (_RESAMPLES, {"resamples": True}),
    ("*prod *vector_norm _cdist* _weight_norm* norm", {"moderate": True}),
    ("adaptive_max_pool?d max_pool?d_with_indices", {"invariants": _pooled}),
    ("binary_cross_entropy", {"tame": (0,)}),
    (_FACTORISES, {"matrices": True}),
]


def _matches(func: Any, patterns: str) -> bool:
    return any(fnmatchcase(func.overloadpacket.__name__.removesuffix("_"), x) for x in patterns.split())


def traits_of(func: Any, is_random: bool) -> Traits:
    if _matches(func, _ORDERING):
        # Importing OpInfo takes seconds, and few models sort.
        from ..ops import traits as by_operator

        return by_operator.traits_of(func.overloadpacket.__name__)
    traits = Traits("moves" if is_view(func) else "formula", pointwise=torch.Tag.pointwise in func.tags)
    for patterns, facts in _TRAITS_BY_PATTERN:
        traits = replace(traits, **facts) if _matches(func, patterns) else traits
    return replace(traits, support=lambda call, draw: draw.isfinite()) if is_random else traits


def is_view(func: Any) -> bool:
    return bool(func.is_view) or torch.Tag.inplace_view in func.tags or _matches(func, "_unsafe_view")


def saves_scratch(func: Any) -> bool:
    return _matches(func, _SAVES_SCRATCH)
