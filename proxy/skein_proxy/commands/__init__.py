"""The subcommands."""

import sys


class CommandFailed(Exception):
    """Its message is the cause, for the person at the terminal."""


def bearer(api_key: str | None) -> dict[str, str]:
    key = (api_key or "").strip()
    if not key.isprintable():
        raise CommandFailed("--api-key holds a control character")
    return {"Authorization": f"Bearer {key}"} if key else {}


def shown(name: object) -> str:
    """A backend's text, made safe for a terminal."""
    return name if isinstance(name, str) and name.isprintable() else ascii(name)


def tell(line: str) -> None:
    """Speak on standard error, since standard output belongs to the agent or to its settings."""
    print(f"skein-proxy: {line}", file=sys.stderr, flush=True)
