"""Formats log lines as JSON or text. Only commands call `configure`; the library never does."""

import json
import logging
from datetime import UTC, datetime
from typing import Any, TextIO

from crawlerd.text import format_time, printable, without_credentials


def fields(**values: object) -> dict[str, Any]:
    """Returns the `extra` argument that adds these fields to a log line."""
    return {"fields": values}


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        extra = dict(getattr(record, "fields", {}))
        if record.exc_info:
            extra["traceback"] = self.formatException(record.exc_info)
        time = format_time(datetime.fromtimestamp(record.created, UTC), fraction=self._as_json)
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            line = {"time": time, "level": level, "msg": message, "pid": record.process, **extra}
            return without_credentials(json.dumps(line, default=str))
        pairs = "".join(f" {name}={value}" for name, value in extra.items())
        return printable(without_credentials(f"{time} {level} {message}{pairs}"), limit=20_000)


def configure(level: str, form: str, stream: TextIO) -> None:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_Formatter(as_json=form == "json"))
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # its pool would repeat what crawlerd reports
    logging.getLogger("crawlerd").setLevel(level.upper())
