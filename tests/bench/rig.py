"""A daemon beside the light model, and what can be read off it from outside."""

import asyncio
import contextlib
import os
import re
import resource
import tempfile
from pathlib import Path

from bench.light_model import Model

from support.daemon import Home


@contextlib.asynccontextmanager
async def light_home(script):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    await (model := Model(script)).listen()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(model.listener),
        contextlib.closing(Home(Path(folder), model)) as home,
    ):
        try:
            yield home, model
        finally:
            lines = home.errors.read_text().splitlines() if home.errors.exists() else []
            if complaints := [line for line in lines if re.search(r"(?i)warning|error|traceback", line)]:
                print(f"The daemon complained {len(complaints)} times, first: {complaints[0][:1500]}")


async def serve(home):
    """Unlike `home.serve`, it lets the model answer meanwhile."""
    with home.errors.open("ab") as errors:
        home.daemon = home.spawn("serve", "--port", 0, stdout=errors, stderr=errors)
    await until(lambda: home.daemon.poll() is not None or home.notice().get("pid") == home.daemon.pid, every=0.003)
    assert home.daemon.poll() is None, home.errors.read_text()


async def until(condition, seconds=120, every=0.05):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(every)


def status(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def megabytes(pid, field="VmRSS"):
    """Resident now, or with `VmHWM` at its peak."""
    return status(pid, field) * 1024 / 1e6


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def starved_seconds(pid):
    """How long its main thread has waited for a core. Much of that means that the machine is too busy for timing."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9


def spread(seconds):
    """The median, p99 and the worst, in ms."""
    ordered = sorted(seconds)
    return [1e3 * ordered[int(share * (len(ordered) - 1))] for share in (0.5, 0.99, 1)]


def row(title, *cells):
    shown = (f"{it:,.1f}" if isinstance(it, float) else f"{it:,}" if isinstance(it, int) else it for it in cells)
    print(f"{title:38}" + "".join(f"{it:>12}" for it in shown), flush=True)
