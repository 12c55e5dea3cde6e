"""A fleet whose hosts are the nodes of a Ray cluster, as they come and go."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from farm.model import registry
from farm.model.config import BackendConfig
from farm.model.protocol import Supervisor, WorkerSpec
from farm.model.run import Priority

from . import access, node, offers
from .bundle import Packer
from .fleet import Fleet, Host
from .remote import AgentConnection, RemoteSupervisor

_POLL_SECONDS = 1.0
_SECONDS_WITHOUT_HEAD = 60.0
_MOST_AGENTS_PER_NODE = 3
#: Starts the run's agent on a node.
_Connect = Callable[[Any], AgentConnection]


@contextlib.contextmanager
def ray_fleet(
    address: str | None, title: str, priority: Priority, stop: threading.Event, prestarted: Sequence[WorkerSpec] = ()
) -> Iterator[RayFleet]:
    """On the cluster at the address, or else on a private one. `title` is what `farm cluster status` shows."""
    with contextlib.ExitStack() as stack:
        # A token of its own keeps other users of this host out of a private one, and leaves nothing in ~/.ray.
        stack.enter_context(node.private_environment(access.token() if address else secrets.token_hex()))
        if address:
            head = access.connect(address)
            # Ray can be driven only from one of its nodes, and this one offers nothing.
            nothing = offers.ray_resources(())
            own = stack.enter_context(node.start_node(head.own_address, head.address, resources=nothing))
            packer = stack.enter_context(contextlib.closing(Packer()))
        else:
            own, packer = stack.enter_context(node.start_node(node.LOOPBACK)), None
            head = access.Head(own.gcs_address, node.LOOPBACK, own.get_gcs_client())
        stack.enter_context(node.connect_driver(own))
        fleet = RayFleet(head, lambda to: AgentConnection(to, packer, title, priority), stop, prestarted)
        fleet.copies_files = packer is not None
        yield stack.enter_context(fleet)


class RayFleet(Fleet):
    def __init__(self, head: access.Head, connect: _Connect, stop: threading.Event, prestarted: Sequence[WorkerSpec]):
        super().__init__(registry.start_supervisor, stop)
        self._head = head
        self._connect = connect
        self._prestarted = list(prestarted)
        self._nodes = {each.node_id: each for each in head.nodes()}
        self._hosts: dict[bytes, _Node] = {}
        #: The nodes whose agent was lost while the head kept answering. Only these get a new agent.
        self._replaceable: set[_Node] = set()
        self._agents: Counter[bytes] = Counter()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        last_answer = time.monotonic()
        while not self._closed.wait(_POLL_SECONDS):
            lost = {host for host in list(self._hosts.values()) if host.lost}
            try:
                self._nodes, last_answer = {each.node_id: each for each in self._head.nodes()}, time.monotonic()
                self._replaceable = lost
            except access.Unreachable:
                if time.monotonic() - last_answer > _SECONDS_WITHOUT_HEAD:
                    self._nodes = {}
            why = "its host left the cluster" if self._nodes else "the cluster's head does not answer"
            for key, host in list(self._hosts.items()):
                if key not in self._nodes:
                    host.disconnect(why)

    def hosts(self) -> Sequence[Host]:
        nodes = self._nodes
        for key, found in nodes.items():
            is_vacant = key not in self._hosts or self._hosts[key] in self._replaceable
            if is_vacant and self._agents[key] < _MOST_AGENTS_PER_NODE:
                self._agents[key] += 1
                self._hosts[key] = _Node(found)
        return [host for key, host in self._hosts.items() if key in nodes]

    def _supervisor(self, host: Host, backend: BackendConfig, worker_spec: WorkerSpec) -> Supervisor:
        assert isinstance(host, _Node)
        for early in self._prestarted:
            if (early.backend, early.suites) == (worker_spec.backend, worker_spec.suites):
                self._prestarted.remove(early)
                worker_spec = replace(worker_spec, fork_server_socket=early.fork_server_socket)
                break
        host.connection = host.connection or self._connect(host.found)
        return RemoteSupervisor(host.connection, backend.hardware, worker_spec)

    def offered(self) -> set[str] | None:
        """The names under which devices are offered now. None if some node offers whatever it has."""
        found = [offers.of_node(each.resources_total) for each in self._nodes.values()]
        return None if None in found else {name for each in found for name in each or ()}

    def close(self) -> None:
        super().close()
        self._closed.set()
        for host in self._hosts.values():
            host.disconnect("the run has ended")


class _Node(Host):
    """A node of the cluster. Its agent starts only when a backend needs it."""

    def __init__(self, found: Any) -> None:
        super().__init__(found.node_manager_hostname)
        self.found = found
        self.connection: AgentConnection | None = None

    @property
    def lost(self) -> str:
        return self.connection.lost if self.connection else ""

    def disconnect(self, why: str) -> None:
        if self.connection:
            self.connection.lost = self.connection.lost or why

    def devices(self, backend: BackendConfig) -> Sequence[int] | None:
        return offers.devices_for(offers.of_node(self.found.resources_total), backend)
