"""A real PostgreSQL server in a temporary folder, which also holds its Unix socket."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path


class Postgres:
    def __init__(self, listen="", enter=(), password=None):
        """`enter` is a command that runs another in the namespaces that it should listen in."""
        self._listen, self._enter, self._password = listen, list(enter), password

    @staticmethod
    def programs():
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        found = installed[-1] if installed else shutil.which("initdb")
        return found and Path(found).resolve().parent

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="farm-pg-")
        # PostgreSQL will not run as root.
        if os.geteuid() == 0:
            user = pwd.getpwnam("postgres")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self._enter += ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        Path(self.folder, "password").write_text(self._password or "unused")
        options = ["--username=farm", "--pwfile", f"{self.folder}/password", "--encoding=UTF8", "--no-locale"]
        self._call("initdb", *options, "--auth=trust", "--no-sync")
        with Path(self.folder, "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        self.start()
        return self

    def __exit__(self, *_):
        if Path(self.folder, "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-c listen_addresses={self._listen} -c unix_socket_directories={self.folder} -c fsync=off"
        self._call("pg_ctl", "start", "--wait", "--log", f"{self.folder}/log", "-o", options)

    def stop(self):
        """As in a crash."""
        self._call("pg_ctl", "stop", "--mode=immediate")

    def _call(self, program, *arguments):
        command = [*self._enter, self.programs() / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
