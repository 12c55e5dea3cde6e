"""Hosts in namespaces of their own, on one switch, with no route to anywhere else."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from tests.command import FARM
from tests.conftest import need
from tests.waiting import wait_until


class Service:
    """A process on a host, with its output in a file."""

    def __init__(self, command, log, environment):
        self._log = log
        with log.open("w") as out:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=environment)

    def output(self):
        return self._log.read_text()

    def says(self, text, times=1):
        wait_until(lambda: self.output().count(text) >= times or self.process.poll() is not None, self.output)
        assert self.output().count(text) >= times, self.output()

    def exit_code(self):
        wait_until(lambda: self.process.poll() is not None, self.output)
        assert "Traceback" not in self.output(), self.output()
        return self.process.returncode


class Host:
    def __init__(self, name, address, folder):
        self.name, self.address, self.home = name, address, folder / name
        self.home.mkdir()
        # The holder keeps the namespaces, and ends with the tests however they end.
        script = f"hostname {name} && ip link set lo up && mount --bind {folder}/hosts /etc/hosts && echo && exec cat"
        unshare = ["unshare", "--net", "--uts", "--mount", "sh", "-c", script]
        self._holder = subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        self.environment = {"HOME": str(self.home), "XDG_CACHE_HOME": str(self.home / "cache")}
        self._services = []

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def start(self, *command, folder=None, **variables):
        path = f"{Path(FARM).parent}:{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, **self.environment, **variables}
        line = [*self.enter, "env", f"--chdir={folder or self.home}", *map(str, command)]
        self._services.append(Service(line, self.home / f"{len(self._services)}.log", environment))
        return self._services[-1]

    def run(self, *command, exits=0, **options):
        service = self.start(*command, **options)
        assert service.exit_code() == exits, service.output()
        return service.output()

    def attempts_to_leave(self):
        """How often anything here has wanted an address that is not on the switch."""
        names, counts = (x.split() for x in Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()[:2])
        return int(counts[names.index("OutNoRoutes")])

    def power_off(self):
        """Kills what was started here, and all that that started."""
        started = []
        for service in (each for each in self._services if each.process.poll() is None):
            with contextlib.suppress(psutil.Error):
                started += [root := psutil.Process(service.process.pid), *root.children(recursive=True)]
        for process in started:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for service in self._services:
            service.process.wait()

    def close(self):
        self.power_off()
        self._holder.communicate()


class Network(contextlib.ExitStack):
    def __init__(self, folder, *names):
        super().__init__()
        tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
        probe = ["unshare", "--net", "--uts", "--mount", "ip", "link", "add", "probe", "type", "veth"]
        allowed = tools and subprocess.run(probe, capture_output=True).returncode == 0
        need(allowed, "iproute2, and the right to make network namespaces, which root has")
        addresses = {name: f"10.77.0.{n}" for n, name in enumerate(names, 1)}
        lines = (f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **addresses}.items())
        (folder / "hosts").write_text("".join(lines))
        self._switch = self.enter_context(contextlib.closing(Host("switch", None, folder)))
        self._switch.shell("ip link add switch type bridge; ip link set switch up")
        self.hosts = {}
        for name, address in addresses.items():
            host = self.hosts[name] = self.enter_context(contextlib.closing(Host(name, address, folder)))
            self._switch.shell(f"ip link add to-{name} up type veth peer name eth0 netns {host.pid}")
            host.shell(f"ip address add {address}/24 dev eth0; ip link set eth0 up")
            self.plug(host)

    def plug(self, host):
        self._switch.shell(f"ip link set to-{host.name} master switch")

    def unplug(self, host):
        """Its packets vanish, and nobody is told."""
        self._switch.shell(f"ip link set to-{host.name} nomaster")
