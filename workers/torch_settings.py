"""The settings under which every case and every reference runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

# PyTorch's own test helpers freeze the public switches in torch.backends, so these go beneath them.
_C: Any = torch._C
_TF32_USERS = (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"))


@contextlib.contextmanager
def native_and_ieee() -> Iterator[None]:
    """ATen's own CPU kernels, with no oneDNN or NNPACK, and no TF32 on a GPU."""
    onednn, nnpack = _C._get_mkldnn_enabled(), _C._get_nnpack_enabled()
    precisions = {user: _C._get_fp32_precision_getter(*user) for user in _TF32_USERS}
    _C._set_mkldnn_enabled(False)
    _C._set_nnpack_enabled(False)
    # torch.export and cudnn.flags read this older switch, and raise if it disagrees with the newer ones.
    _C._set_cudnn_allow_tf32(False)
    for user in precisions:
        _C._set_fp32_precision_setter(*user, "ieee")
    try:
        yield
    finally:
        _C._set_mkldnn_enabled(onednn)
        _C._set_nnpack_enabled(nnpack)
        _C._set_cudnn_allow_tf32(precisions["cuda", "conv"] == "tf32")
        for user, precision in precisions.items():
            _C._set_fp32_precision_setter(*user, precision)
