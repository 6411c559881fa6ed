"""The subcommands."""

from skein_proxy.backends.client import Credentials


class CommandFailed(Exception):
    """Its message is the cause, for the person at the terminal."""


def bearer(api_key: str | None) -> Credentials:
    key = (api_key or "").strip()
    if not key.isprintable():
        raise CommandFailed("--api-key holds a control character")
    return {"Authorization": f"Bearer {key}"} if key else {}


def shown(name: object) -> str:
    """A backend's text, made safe for a terminal."""
    return name if isinstance(name, str) and name.isprintable() else ascii(name)
