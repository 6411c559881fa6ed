"""Log output on standard error: readable on a terminal, JSON otherwise."""

import atexit
import contextlib
import logging
import os
import queue
import stat
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import NoReturn

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from skein_proxy.settings import Settings
from skein_proxy.system import process

_MOST_WAITING = 1000  # lines
_LAST_LINES_SECONDS = 1.0


class Outbox:
    """Writes lines to standard error from a thread, and counts those that have to be dropped.

    A pipe that nobody reads, or a paused terminal, blocks whoever writes to it. A file never does,
    so it is written at once.
    """

    def __init__(self) -> None:
        self.lost = 0
        # Not sys.stderr, whose lock the interpreter needs when it exits.
        self._stream = open(sys.stderr.fileno(), "wb", closefd=False)  # noqa: SIM115
        self._waiting: queue.Queue[bytes | None] = queue.Queue(_MOST_WAITING)
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._is_file = stat.S_ISREG(os.fstat(self._stream.fileno()).st_mode)
        self._writer.start()
        atexit.register(self._close)

    def msg(self, line: str | bytes) -> None:
        data = (line.encode(errors="replace") if isinstance(line, str) else line) + b"\n"
        try:
            self._write(data) if self._is_file else self._waiting.put_nowait(data)
        except queue.Full:
            self.lost += 1

    debug = info = warning = error = msg

    def _close(self) -> None:
        """Give the last lines a moment to go out."""
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(None)
        self._writer.join(_LAST_LINES_SECONDS)

    def _write_all(self) -> None:
        for data in iter(self._waiting.get, None):
            self._write(data)

    def _write(self, data: bytes) -> None:
        try:
            self._stream.write(data)
            self._stream.flush()
        except OSError:
            self.lost += 1


def make_logger(settings: Settings, outbox: Outbox) -> FilteringBoundLogger:
    terminal = sys.stderr.isatty()
    processors: list[Processor] = [_as_json]
    if settings.log_format == "text" or (settings.log_format == "auto" and terminal):
        # Values are shown by repr, so a client's text cannot start a line or move the cursor.
        console = structlog.dev.ConsoleRenderer(
            colors=terminal and process.SHOWS_COLOURS, sort_keys=False, repr_native_str=True
        )
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        processors = [structlog.processors.add_log_level, stamp, console]
    wrapper = structlog.make_filtering_bound_logger(settings.log_level)
    log: FilteringBoundLogger = structlog.wrap_logger(
        outbox, processors=processors, wrapper_class=wrapper
    ).bind()
    logging.basicConfig(handlers=[_LibraryLog(log)], level=logging.WARNING, force=True)
    return log


def silent_logger() -> FilteringBoundLogger:
    """For when the terminal belongs to another program."""
    log: FilteringBoundLogger = structlog.wrap_logger(structlog.ReturnLogger(), [_drop]).bind()
    logging.basicConfig(handlers=[logging.NullHandler()], force=True)
    return log


def _drop(_: object, level: str, fields: EventDict) -> NoReturn:
    raise structlog.DropEvent


def _as_json(_: object, level: str, fields: EventDict) -> bytes:
    return msgspec.json.encode({"time": datetime.now(UTC), "level": level, "event": None, **fields})


def describe(error: BaseException) -> dict[str, str]:
    """An exception's type and place. Its message is left out, as it may quote a prompt or a key."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return {
        "error": type(error).__name__,
        "at": " < ".join(f"{f.name}:{f.lineno}" for f in reversed(frames)),
    }


class _LibraryLog(logging.Handler):
    """Takes aiohttp's and asyncio's records without their arguments, which quote raw requests."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        summary = str(record.msg).partition("\n")[0].partition("(")[0]
        self._log.warning(
            f"{record.name} reports a fault", what=summary, **(describe(error) if error else {})
        )
