"""The servers that the proxy can stand in front of. No other folder names one.

A new server is one file here, with a subclass of `protocol.Backend` that is listed in `KINDS`.
`llama_cpp` holds what several of them share, and `overflow` the ways in which they overflow.

`client` is the connection, and `caller` makes the proxy's own calls over it, whose answers
`listing` and `reports` read. `catalog` identifies the server and looks up each `model`; `catalogs`
has one for each path prefix. `visit` is one request's use of a catalog. Where a server does not
count tokens, `estimate` does, or `ollama_tokenizer` with a tokenizer that `vocabulary` rebuilds.
`chat_template` learns which orders of roles a model takes.
"""

from skein_proxy.apis.base import Json
from skein_proxy.backends.ik_llama import IkLlama
from skein_proxy.backends.koboldcpp import KoboldCpp
from skein_proxy.backends.llama_cpp import overflow_fields
from skein_proxy.backends.llama_server import DEFAULT_URLS, LlamaRouter, LlamaServer
from skein_proxy.backends.llama_skein import CEILING_HEADER, LlamaSkein
from skein_proxy.backends.llama_swap import LlamaSwap
from skein_proxy.backends.lm_studio import LmStudio
from skein_proxy.backends.ollama import Ollama
from skein_proxy.backends.omlx import Omlx
from skein_proxy.backends.other import Other
from skein_proxy.backends.protocol import Backend
from skein_proxy.backends.vllm import Vllm

__all__ = ["CEILING_HEADER", "DEFAULT_URLS", "KINDS", "USUAL_URLS", "overflow_fields"]

# Where servers listen unless told otherwise: llama-server, Ollama, LM Studio, and oMLX or vLLM.
USUAL_URLS = (*DEFAULT_URLS, *(f"http://127.0.0.1:{port}" for port in (11434, 1234, 8000)))

# The first that recognises a server is taken. Those that the model list gives away come before
# those that take a call to tell, and the last one recognises them all.
KINDS: tuple[type[Backend], ...] = (
    IkLlama,
    LlamaRouter,
    LlamaServer,
    LlamaSkein,
    LlamaSwap,
    Vllm,
    Omlx,
    KoboldCpp,
    Ollama,
    LmStudio,
    Other,
)


# These are asked of every kind, since they may be needed before the server is identified.


def is_loading_text(event: Json) -> bool:
    return any(kind.is_loading_text(event) for kind in KINDS)


def split_prefix(prefix: str) -> tuple[str, str | None]:
    """Split the path before a generation route into the server's prefix and any model name."""
    return next(filter(None, (kind.split_prefix(prefix) for kind in KINDS)), (prefix, None))


def is_for_this_machine(path: str) -> bool:
    return any(kind.is_for_this_machine(path) for kind in KINDS)
