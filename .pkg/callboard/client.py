"""A client of the daemon. These names are stable; see docs/client.md."""

from callboard.storage import events
from callboard.supervisor.refusal import Refused
from callboard.surfaces.client.blocking import BlockingClient, connect_blocking
from callboard.surfaces.client.client import Client, connect
from callboard.surfaces.client.watch import Watch
from callboard.surfaces.following import Answer
from callboard.surfaces.protocol import daemon, sessions, turns, work
from callboard.surfaces.protocol.sessions import Logged

__all__ = [
    "Answer",
    "BlockingClient",
    "Client",
    "Logged",
    "Refused",
    "Watch",
    "connect",
    "connect_blocking",
    "daemon",
    "events",
    "sessions",
    "turns",
    "work",
]
