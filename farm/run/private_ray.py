"""Starts a Ray that belongs to one run, and that neither listens on nor contacts anything but loopback."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from unittest import mock

_SETTINGS = {
    # Otherwise Ray finds its address by connecting to a public resolver, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # Supervisors enforce memory limits. Ray's monitor would kill the supervisor and not the case.
    "RAY_memory_monitor_refresh_ms": "0",
    # Executors inherit it, and at Ray's default any other load on the host would make cases time out.
    "RAY_worker_niceness": "0",
    # A launcher ends its executors and all that they started, but only if Ray does not kill it first.
    "RAY_kill_child_processes_on_worker_exit": "0",
    # Workers choose their GPUs themselves, and Ray must not hide them.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
# Only verdicts pass through it, and this is about the least that Ray accepts.
_OBJECT_STORE_BYTES = 100 << 20
# Ray's sockets lie this deep in its folder, and a socket's path may have about 104 bytes.
_LONGEST_FOLDER = 20


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    if "ray" in sys.modules and sys.modules["ray"]._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before the farm could confine it to loopback")
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    # A token of its own keeps other users of this host out, and leaves nothing in ~/.ray.
    with (
        mock.patch.dict(os.environ, _SETTINGS, RAY_AUTH_TOKEN=secrets.token_hex(32)),
        tempfile.TemporaryDirectory(prefix="farm-", dir=parent, ignore_cleanup_errors=True) as folder,
    ):
        import ray
        from ray._private import node, resource_and_label_spec

        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            # Each of these asks cloud metadata addresses about the host: the API server always, even with
            # the dashboard off, and the search for accelerators where it finds a TPU.
            with (
                mock.patch.object(node.Node, "start_api_server"),
                mock.patch.object(
                    resource_and_label_spec.ResourceAndLabelSpec,
                    "_get_current_node_accelerator",
                    return_value=(None, 0),
                ),
                # Nothing autoscales or reads Ray's logs, and each of these costs a second to start.
                mock.patch.object(node.Node, "start_monitor"),
                mock.patch.object(node.Node, "start_log_monitor"),
            ):
                ray.init(
                    address="local",
                    num_cpus=0,
                    num_gpus=0,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _temp_dir=folder,
                )
            signal.signal(signal.SIGTERM, on_sigterm)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)
