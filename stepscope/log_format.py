"""How a server's log is written: for a person at a terminal, else as one JSON object a line.

An unforeseen error's own text may quote a prompt or a key, so only its type and place are kept, unless the
owner asks for `debug`.
"""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Literal

Format = Literal["auto", "json", "text"]
Level = Literal["debug", "info", "warning", "error"]


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, with_error_text: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._with_error_text = with_error_text

    def format(self, record: logging.LogRecord) -> str:
        message, fields = record.getMessage().strip(), dict(getattr(record, "fields", {}))
        error = record.exc_info[1] if record.exc_info else None
        if error:
            frames = traceback.extract_tb(error.__traceback__)[-12:]
            fields["error"] = repr(error) if self._with_error_text else type(error).__name__
            fields["traceback"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
        if not self._as_json:
            return " ".join([f"stepscope: {message}", *(f"{name}={value}" for name, value in fields.items())])
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
        return json.dumps(head | fields, default=str)


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger("stepscope").error("A thread failed", exc_info=failure.exc_value)


def start_for_a_command() -> None:
    """Send announcements to stderr, since a command's stdout is its result. A server then calls `start`."""
    announcements.handlers, announcements.propagate = [logging.StreamHandler()], False
    announcements.setLevel(logging.INFO)


def start(style: Format, level: Level) -> None:
    """Send the process's log to stderr in this style, and the server's announcements to stdout."""
    as_json = style == "json" or (style == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json, with_error_text=level == "debug"))
    # Other libraries stay at warnings: httpx, for one, tells of every address that it calls.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("stepscope").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure

    announcer = logging.StreamHandler(sys.stdout)
    announcer.setFormatter(handler.formatter if as_json else None)
    announcements.handlers, announcements.propagate = [announcer], False
    announcements.setLevel(logging.INFO)


announcements = logging.getLogger("stepscope.server")  # at any level: where the page is, and the device
