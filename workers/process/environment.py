"""The environment of executors, which run code that the farm does not trust with its secrets."""

import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(
    r"^(FARM_DB|RAY_.*|PG[A-Z]+)$"
    r"|(^|_)(TOKEN|WEBHOOK|SECRETS?|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY|(DATABASE|DB)_UR[LI])(_|$)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"^(postgres|sqlite|mysql)[\w+]*://|://[^/@\s]*:[^/@\s]*@")

# The farm runs a case on each core, so threads inside a case would only compete with other cases.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# torch's compilers spend much of their time in SymPy, which otherwise remembers 1,000 answers of each function.
_DEFAULTS = {"SYMPY_CACHE_SIZE": "20000"}


def executor_environment(
    inherited: Mapping[str, str], configured: Mapping[str, str], one_thread: bool = True
) -> dict[str, str]:
    """`inherited` without its secrets, and then what the backend's own `env` sets."""
    kept = {k: v for k, v in inherited.items() if not (_SECRET_NAME.search(k) or _SECRET_VALUE.search(v))}
    # Generators of samples iterate over sets, so the order of cases depends on the hash seed.
    return {**_DEFAULTS, **kept, **(_ONE_THREAD if one_thread else {}), **configured, "PYTHONHASHSEED": "0"}
