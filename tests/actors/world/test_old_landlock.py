"""On the oldest kernels that will do, the system call filter makes up for what Landlock cannot say."""

import socket
import subprocess
import sys

import pytest

from callboard.actors.plugins.world.core import landlock, scratch
from callboard.actors.plugins.world.core.machine import Machine
from support.needs import need


@pytest.mark.parametrize(
    ("code", "works"),
    [
        ("open('mine', 'w').write('x'); open('mine', 'w'); os.mkdir('d'); os.rename('mine', 'd/mine')", True),
        ("import asyncio; asyncio.run(asyncio.sleep(0))", True),
        ("os.truncate('../victim', 0)", False),
        ("os.open('../victim', os.O_RDONLY | os.O_TRUNC)", False),
        ("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', '../s')", False),
        ("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '../s')", False),
        ("socket.socket()", False),
    ],
)
def test_the_oldest_interface_still_confines(tmp_path, code, works):
    need(landlock.version() >= landlock.OLDEST, "this kernel has no Landlock")
    (cwd := tmp_path / "workspace").mkdir()
    (tmp_path / "victim").write_text("whole")
    machine = Machine(str(tmp_path / "home"), "landlock", False, [], [])
    machine.landlock = landlock.OLDEST
    scratch.prepare((bounds := machine.bounds("s", str(cwd), "workspace-write")).scratch)
    with landlock.confinement(bounds) as confine, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as service:
        service.bind(str(tmp_path / "s"))
        argv = [sys.executable, "-I", "-c", f"import os, socket; {code}"]
        done = subprocess.run(argv, cwd=cwd, preexec_fn=confine, capture_output=True, text=True, check=False)
    assert (done.returncode == 0, "PermissionError" in done.stderr) == (works, not works), done.stderr
    assert (tmp_path / "victim").read_text() == "whole"
