"""A daemon's metrics, for Prometheus."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
import trio

from callboard.storage.log import Log
from callboard.storage.rows import Entry
from callboard.supervisor.compose import Tree

_COUNTED = {
    b"turn/end": ("turns", "reason"),
    b"tool/result": ("tool_results", "status"),
    b"context/compacted": ("compactions", "trigger"),
}
_HELP = {
    "events": "Events that this process has committed.",
    "turns": "Turns that have ended.",
    "tool_results": "Tool calls that have ended.",
    "compactions": "Compactions.",
    "retries": "Model requests that failed and were retried.",
    "tokens": "Tokens of the agent loop's own calls.",
}


class Metrics:
    """Counts as events are committed. The Prometheus client is loaded only when someone asks."""

    def __init__(self, tree: Tree, log: Log) -> None:
        self.connections = 0
        self._tree, self._log = tree, log
        self._counts: Counter[tuple[str, str, str]] = Counter()

    def count(self, _: int, entries: Sequence[Entry]) -> None:
        self._counts["events", "", ""] += len(entries)
        for entry in entries:
            if entry.type in _COUNTED:
                name, label = _COUNTED[entry.type]
                self._counts[name, label, orjson.loads(entry.data)[label]] += 1
            elif entry.type == b"step/retry":
                self._counts["retries", "code", orjson.loads(entry.data)["error"]["code"]] += 1
            elif entry.type == b"assistant/message":
                for bucket, tokens in (orjson.loads(entry.data)["usage"] or {}).items():
                    self._counts["tokens", "bucket", bucket] += tokens

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        from callboard.surfaces.health import nodes

        for name, text in _HELP.items():
            counts = {key[1:]: count for key, count in self._counts.items() if key[0] == name}
            family = CounterMetricFamily(f"callboard_{name}", text, labels=[*{label for label, _ in counts} - {""}])
            for (label, value), count in sorted(counts.items()):
                family.add_metric([value] * bool(label), count)
            yield family
        found = nodes(self._tree)
        sessions = [it for it in found if it.mailbox is not None]
        for name, text, level in (
            ("sessions_loaded", "Sessions in memory.", len(sessions)),
            ("mailbox_messages", "Messages that wait for sessions.", sum(it.mailbox or 0 for it in sessions)),
            ("tasks", "Living trio tasks.", trio.lowlevel.current_statistics().tasks_living),
            ("connections", "Open connections.", self.connections),
            ("unhealthy_cells", "Cells that report a problem.", sum(bool(it.note) for it in found)),
            ("log_blocked", "1 while the log cannot be written.", int(bool(self._log.writer.trouble))),
        ):
            yield GaugeMetricFamily(f"callboard_{name}", text, level)
        restarts = CounterMetricFamily("callboard_row_restarts", "Restarts after a crash.", labels=["row"])
        for it in found:
            if it.depth == 1:
                restarts.add_metric([re.sub("^[^/]*/", "", it.path)], it.restarts)
        yield restarts

    def render(self) -> str:
        from prometheus_client import PROCESS_COLLECTOR, generate_latest

        return (generate_latest(self) + generate_latest(PROCESS_COLLECTOR)).decode().rstrip("\n")
