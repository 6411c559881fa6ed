"""The servers that the proxy can stand in front of. No other folder names one.

A new server is one file here, with a subclass of `protocol.Backend` that is listed in `KINDS`.
"""

from skein_proxy.apis.base import Json
from skein_proxy.backends.llama_server import LlamaRouter, LlamaServer, overflow_fields
from skein_proxy.backends.llama_skein import CEILING_HEADER, LlamaSkein
from skein_proxy.backends.llama_swap import LlamaSwap
from skein_proxy.backends.other import Other
from skein_proxy.backends.protocol import Backend

__all__ = ["CEILING_HEADER", "KINDS", "is_loading_text", "model_in_prefix", "overflow_fields"]

# The first that recognises a server is taken. The last one recognises them all.
KINDS: tuple[type[Backend], ...] = (LlamaRouter, LlamaServer, LlamaSkein, LlamaSwap, Other)


# These two are asked of every kind, since they may be needed before the server is identified.


def is_loading_text(event: Json) -> bool:
    return any(kind.is_loading_text(event) for kind in KINDS)


def model_in_prefix(prefix: str) -> str | None:
    return next(filter(None, (kind.model_in_prefix(prefix) for kind in KINDS)), None)
