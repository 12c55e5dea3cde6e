"""Starts Ray's processes on this host, in such a way that they contact nothing outside the cluster.

Ray reads its settings when it is imported, so every module here imports it late.
"""

import contextlib
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from farm.model.errors import IncompleteError

LOOPBACK = "127.0.0.1"

_SETTINGS = {
    # Otherwise Ray finds its address by connecting to a public resolver. Each node is told its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # Only plain data and names of the farm's own classes cross between hosts.
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    # Supervisors enforce memory limits. Ray's monitor would kill the supervisor and not the case.
    "RAY_memory_monitor_refresh_ms": "0",
    # Executors inherit it, and at Ray's default any other load on the host would make cases time out.
    "RAY_worker_niceness": "0",
    # A launcher ends its executors and all that they started, but only if Ray does not kill it first.
    "RAY_kill_child_processes_on_worker_exit": "0",
    # Workers choose their GPUs themselves, and Ray must not hide them.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # A new node often asks for its own object store a moment too early, and would then sleep for a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
    # A host that is silent for about 20 s is lost. It joins again by itself, so a false alarm costs little.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "5",
    # Once this has passed Ray ends the whole process, and a coordinator has a run to close first.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "86400",
}
# Only verdicts and pieces of files pass through it, and this is about the least that Ray accepts.
_OBJECT_STORE_BYTES = 100 << 20
# Ray's sockets lie this deep in its folder, and a socket's path may have about 104 bytes.
_LONGEST_FOLDER = 20
# It ends when its node's pipe closes. Its node would end with it, so it must outlast a Ctrl-C.
_IDLE_AGENT = """/bin/sh -c "trap '' INT; exec cat" agent"""
_CORES = "farm-cores"


class RayStartError(IncompleteError):
    pass


@contextlib.contextmanager
def private_environment(token: str) -> Iterator[None]:
    """Everything that uses Ray happens inside this."""
    if "ray" in sys.modules and sys.modules["ray"]._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before the farm could confine it")
    with mock.patch.dict(os.environ, _SETTINGS, RAY_AUTH_TOKEN=token):
        # Ray's processes outlive runs, and code under test can read their environments.
        for name in ("FARM_DB", "GITHUB_TOKEN"):
            os.environ.pop(name, None)
        with import_ray():
            logging.getLogger("ray").setLevel(logging.CRITICAL)
            yield


@contextlib.contextmanager
def import_ray() -> Iterator[None]:
    """Imports Ray without the libraries that the farm never has it use, which take as long as Ray itself."""
    # Ray imports this only to report its usage, and to ask a cloud about its TPUs.
    stand_in = ModuleType("requests")
    sys.modules.setdefault("requests", stand_in)
    try:
        import ray._common.usage.usage_lib
        import ray.util.serialization_addons
    finally:
        if sys.modules["requests"] is stand_in:
            del sys.modules["requests"]
    # No object of pydantic, Starlette or Arrow crosses between hosts.
    with mock.patch.object(ray.util.serialization_addons, "apply"):
        yield


@contextlib.contextmanager
def start_node(
    own_address: str,
    head: str | None = None,
    port: int = 0,
    resources: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Iterator[Any]:
    """A node of the cluster whose `head` is given, or else a new head. Its processes end with this one."""
    from ray._private import node, parameter, resource_and_label_spec, services
    from ray.exceptions import RayError

    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="farm-", dir=parent, ignore_cleanup_errors=True) as folder:
        settings = parameter.RayParams(
            node_ip_address=own_address,
            gcs_address=head,
            gcs_server_port=None if head else port,
            num_cpus=0,
            num_gpus=0,
            resources=dict(resources or {}),
            labels={**(labels or {}), _CORES: str(os.cpu_count() or 1)},
            object_store_memory=_OBJECT_STORE_BYTES,
            temp_dir=folder,
            worker_path=str(Path(__file__).with_name("ray_worker.py")),
            include_dashboard=False,
            # Nothing autoscales or reads Ray's logs, and each of these costs a second to start.
            no_monitor=True,
            include_log_monitor=False,  # type: ignore[arg-type]
        )
        # Each of these asks cloud metadata addresses about the host: the API server always, even with the
        # dashboard off, and the search for accelerators where it finds a TPU.
        spec = resource_and_label_spec.ResourceAndLabelSpec
        with (
            mock.patch.object(node.Node, "start_api_server"),
            mock.patch.object(spec, "_get_current_node_accelerator", return_value=(None, 0)),
            mock.patch.object(services, "start_ray_process", partial(_without_agents, services.start_ray_process)),
        ):
            running = node.Node.__new__(node.Node)
            try:
                node.Node.__init__(running, settings, head=head is None, shutdown_at_exit=False)
            except Exception as error:  # noqa: BLE001  (Ray raises a bare one when a node is slow to start)
                _end(running)
                raise RayStartError(f"Ray did not start on this host: {str(error).partition(chr(10))[0]}") from None
        try:
            yield running
        finally:
            if head:
                # The cluster then learns of it at once, and not from its silence.
                with contextlib.suppress(RayError):
                    running.get_gcs_client().drain_nodes([bytes.fromhex(running.node_id)], timeout=3)
            _end(running)


def _without_agents(start: Callable[..., Any], command: list[str], process: str, *args: Any, **options: Any) -> Any:
    """A node's two agents serve dashboards and runtime environments, which the farm does not use.

    They cost seconds to start, and outlive a killed node by a minute. A node that is told their ports does not wait
    to hear from them.
    """
    if process == "raylet":
        # Of two values for an option, the last counts.
        command += [f"--{agent}_agent_command={_IDLE_AGENT}" for agent in ("dashboard", "runtime_env")]
        ports = ("metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent")
        command += [f"--{name}_port=1" for name in ports]
    return start(command, process, *args, **options)


def _end(running: Any) -> None:
    """Kills the node's processes. Ray's own shutdown takes over a second."""
    import psutil

    own = [info.process for infos in getattr(running, "all_processes", {}).values() for info in infos]
    below = []
    for process in own:
        with contextlib.suppress(psutil.Error):
            below += psutil.Process(process.pid).children() if process.poll() is None else []
    for each in (*own, *below):
        with contextlib.suppress(psutil.Error):
            each.kill()
    for process in own:
        process.wait()


@contextlib.contextmanager
def connect_driver(running: Any) -> Iterator[None]:
    """Lets this process start actors, through a node of its own."""
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    with (
        # It would print on standard output whenever a node leaves.
        mock.patch("ray._private.worker.listen_error_messages"),
        # It would read the command line of every process on the host.
        mock.patch("ray._private.services.find_node_ids", return_value={running.node_id}),
    ):
        ray.init(running.gcs_address, log_to_driver=False, configure_logging=False, _temp_dir=running.temp_dir)
    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        ray.shutdown()


def cores_of(node: Any) -> int | None:
    """None if the farm did not start the node."""
    return int(node.labels[_CORES]) if _CORES in node.labels else None


def pinned_to(node: Any, target: Any, **options: object) -> Any:
    """A function or a class, made remote and bound to a node."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote: Any = ray.remote
    there = NodeAffinitySchedulingStrategy(node.node_id.hex(), soft=False)
    return remote(num_cpus=0, scheduling_strategy=there, **options)(target)
