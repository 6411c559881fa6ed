"""Who may ask for what. The proxy opens nothing that the backend keeps shut."""

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from socket import gethostname
from urllib.parse import unquote

from aiohttp import hdrs, web

from skein_proxy.backends import is_for_this_machine
from skein_proxy.http.errors import Failure

# Nobody else can point these at this machine. Containers reach their host by the last two.
_LOCAL_NAMES = (
    "localhost",
    "127.0.0.1",
    "0.0.0.0",
    "::",
    "host.docker.internal",
    "host.containers.internal",
)


class Gate:
    """A web page can point its own name at 127.0.0.1, and then read what a local server says.

    Servers stop that by checking `Host`, which we rewrite. So on loopback, or wherever
    `allowed_hosts` is set, we check it ourselves.
    """

    def __init__(self, listens_on: str, allowed_hosts: Sequence[str]) -> None:
        checks = allowed_hosts or _is_local(listens_on)
        self._checks_host = bool(checks) and "*" not in allowed_hosts
        self._names = {*_LOCAL_NAMES, gethostname().lower(), listens_on.lower(), *allowed_hosts}

    def check_host(self, request: web.BaseRequest) -> None:
        name = _name_in(request.headers.get(hdrs.HOST, "localhost"))
        if self._checks_host and name not in self._names and not _is_local(name):
            raise Failure(
                403,
                "host_not_allowed",
                "skein-proxy answers only to this machine's own names. To reach it by another, "
                "add that name to its allowed_hosts setting.",
            )

    def check_path(self, request: web.BaseRequest) -> None:
        # Decoded twice, since a front end and the server behind it may each do so.
        if is_for_this_machine(unquote(request.path)) and not _is_from_this_machine(request):
            message = "skein-proxy relays this route only for clients on its own machine."
            raise Failure(403, "local_only", message)


def _name_in(host: str) -> str:
    """The name in a `Host` header, without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


def _is_local(name: str) -> bool:
    return f".{name}".endswith(".localhost") or _is_loopback(name)


def is_wholly_local(request: web.BaseRequest) -> bool:
    """Return True if the request comes from this machine, unrelayed, with a local `Host`.

    The `Host` rules out a web page that has pointed its own name at this machine.
    """
    name = _name_in(request.headers.get(hdrs.HOST, "localhost"))
    return _is_from_this_machine(request) and _is_local(name)


def _is_from_this_machine(request: web.BaseRequest) -> bool:
    is_relayed = hdrs.FORWARDED in request.headers or hdrs.X_FORWARDED_FOR in request.headers
    return _is_loopback(request.remote or "") and not is_relayed


@lru_cache(64)
def _is_loopback(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback
