"""The settings under which every case and every reference runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .torch_internals import C

_TF32_USERS = (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"))


@contextlib.contextmanager
def native_and_ieee() -> Iterator[None]:
    """ATen's own CPU kernels, with no oneDNN or NNPACK, and no TF32 on a GPU."""
    # Importing OpInfo freezes the public switches in torch.backends, so this uses the private ones.
    onednn, nnpack = C._get_mkldnn_enabled(), C._get_nnpack_enabled()
    precisions = {user: C._get_fp32_precision_getter(*user) for user in _TF32_USERS}
    C._set_mkldnn_enabled(False)
    C._set_nnpack_enabled(False)
    # torch.export and cudnn.flags read this older switch, and raise if it disagrees with the newer ones.
    C._set_cudnn_allow_tf32(False)
    for user in precisions:
        C._set_fp32_precision_setter(*user, "ieee")
    try:
        yield
    finally:
        C._set_mkldnn_enabled(onednn)
        C._set_nnpack_enabled(nnpack)
        C._set_cudnn_allow_tf32(precisions["cuda", "conv"] == "tf32")
        for user, precision in precisions.items():
            C._set_fp32_precision_setter(*user, precision)
