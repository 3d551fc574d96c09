"""A real OpenSSH server on loopback, and a relay in front of it that can be cut or made slow."""

import contextlib
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from support.needs import need
from support.processes import eventually

PROGRAM = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Sshd:
    def __init__(self, folder):
        need(PROGRAM and shutil.which("ssh"), "openssh-server is not installed")
        self.folder = Path(folder)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known").write_text(f"far {(self.folder / 'host.pub').read_text()}")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        settings = {"ListenAddress": f"127.0.0.1:{self.port}", "HostKey": self.folder / "host", "StrictModes": "no"}
        settings |= {"AuthorizedKeysFile": self.folder / "user.pub", "PidFile": (notice := self.folder / "pid")}
        settings |= {"PasswordAuthentication": "no", "SetEnv": f"HOME={self.folder}"}  # so that no .bashrc is run
        subprocess.run([PROGRAM, "-f", os.devnull, *(f"-o{name}={it}" for name, it in settings.items())], check=True)
        self.pid = int(eventually(lambda: notice.exists() and notice.read_text()))

    def close(self):
        os.kill(self.pid, signal.SIGTERM)

    def world(self, home, port=None):
        """The settings of a world there. Its Python is told nothing of this environment's packages."""
        options = {"HostKeyAlias": "far", "UserKnownHostsFile": self.folder / "known", "Port": port or self.port}
        options |= {"IdentityFile": self.folder / "user", "BatchMode": "yes", "KexAlgorithms": "curve25519-sha256"}
        command = ["ssh", "-F", os.devnull, *(f"-o{name}={it}" for name, it in options.items()), "127.0.0.1"]
        return {"command": command, "home": str(home), "python": os.path.realpath(sys.executable)}


class Relay:
    """While it is not `open` connections are dropped at once, and while it is `silent` they carry nothing."""

    def __init__(self, port, delay_s=0.0):
        self.open, self.silent, self.delay_s, self.connections = True, False, delay_s, []
        self._listener, self._ends = socket.create_server(("127.0.0.1", 0)), []
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def cut(self):
        while self._ends:
            with self._ends.pop() as end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._ends.append(self._listener)
        self.cut()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                self.connections.append(time.monotonic())
                if not self.open:
                    near.close()
                    continue
                self._ends += (near, far := socket.create_connection(("127.0.0.1", port)))
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    on_the_way = queue.SimpleQueue()
                    for work, end in ((self._take, source), (self._give, sink)):
                        threading.Thread(target=work, args=(end, on_the_way), daemon=True).start()

    def _take(self, source, on_the_way):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                on_the_way.put((time.monotonic() + self.delay_s, data))
        on_the_way.put((0, b""))

    def _give(self, sink, on_the_way):
        with contextlib.suppress(OSError):
            while (item := on_the_way.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                sink.sendall(item[1] * (not self.silent))
            if not self.silent:
                sink.shutdown(socket.SHUT_WR)
