"""Log output on standard error: readable on a terminal, JSON otherwise."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import NoReturn

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from skein_proxy.settings import Settings
from skein_proxy.system import process


def make_logger(settings: Settings) -> FilteringBoundLogger:
    terminal = sys.stderr.isatty()
    sink: object
    processors: list[Processor]
    if settings.log_format == "text" or (settings.log_format == "auto" and terminal):
        # Values are shown by repr, so a client's text cannot start a line or move the cursor.
        console = structlog.dev.ConsoleRenderer(
            colors=terminal and process.SHOWS_COLOURS, sort_keys=False, repr_native_str=True
        )
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        sink, processors = (
            structlog.WriteLogger(sys.stderr),
            [structlog.processors.add_log_level, stamp, console],
        )
    else:
        sink, processors = structlog.BytesLogger(sys.stderr.buffer), [_as_json]
    wrapper = structlog.make_filtering_bound_logger(settings.log_level)
    log: FilteringBoundLogger = structlog.wrap_logger(
        sink, processors=processors, wrapper_class=wrapper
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
