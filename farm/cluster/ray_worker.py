"""The script that Ray's worker processes start as. It runs Ray's own, in about half the time."""

import gc
import runpy
import sys

# An agent makes millions of objects and hardly any garbage, as the `farm` command does.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if not sys.flags.safe_path:
        # This folder's modules would hide others of the same name.
        del sys.path[0]
    from farm.cluster import node

    with node.import_ray():
        runpy.run_module("ray._private.workers.default_worker", run_name="__main__")


if __name__ == "__main__":
    main()
