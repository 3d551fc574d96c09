"""The daemon's own log: a line of JSON for each record, unless a person is reading."""

import json
import logging
import os
import sys
import time

from callboard.supervisor.cell import current_cell
from callboard.supervisor.refusal import Refused


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
        line = {"time": at, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        try:
            line["cell"] = current_cell().path
        except LookupError:
            line["cell"] = ""
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))


def configure() -> None:
    form = os.environ.get("CALLBOARD_LOG") or ("text" if sys.stderr.isatty() else "json")
    if form not in ("json", "text"):
        raise Refused("config", f"CALLBOARD_LOG is json or text, not {form!r}.")
    logging.getLogger("callboard").setLevel(logging.INFO)
    for handler in logging.getLogger().handlers if form == "json" else ():
        handler.setFormatter(JsonLines())
