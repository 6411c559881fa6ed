"""The backends' wire contract. No other module spells these names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from urllib.parse import quote

import msgspec

MAX_SAFE_CTX_HEADER = "X-Skein-Max-Safe-Ctx"
CREDENTIAL_HEADERS = ("Authorization", "X-Api-Key")

OVERFLOW_TYPE = "exceed_context_size_error"
GUARD_CODE = "prompt_over_max_safe_ctx"
WINDOW_FIELD = "n_ctx"
PROMPT_TOKENS_FIELD = "n_prompt_tokens"

CANNOT_LOAD_TYPE = "context_too_large"
CTX_SIZE_FIELD = "ctx_size"

LOADING_FIELD = "skein_loading"

TIMINGS_FIELD = "timings"
PROMPT_TIMINGS = ("cache_n", "prompt_n")  # tokens reused, and tokens read
REPLY_TIMINGS = ("predicted_n",)

MODELS = "/v1/models"
PROPS = "/props"
FIT = "/api/fit"
RUNNING = "/running"
TOKENIZE = "/tokenize"
APPLY_TEMPLATE = "/apply-template"
UPSTREAM = "/upstream/"

GUARD_BYTES_PER_TOKEN = 3
GUARD_BYTES_PER_MESSAGE = 8

_PATH_SAFE = re.compile(r"[^\x00-\x1f\x7f\\]{1,256}")


class Product(StrEnum):
    SERVER = "llama-server"
    ROUTER = "llama-server in router mode"
    SKEIN = "llama-skein"
    SWAP = "llama-swap"
    OTHER = "an OpenAI-compatible server"


OWNERS = {"llamacpp": Product.SERVER, "llama-skein": Product.SKEIN, "llama-swap": Product.SWAP}
FRONT_ENDS = (Product.SKEIN, Product.SWAP)


@dataclass(frozen=True, slots=True)
class Refusal:
    """An overflow, with the figures that came in fields and headers. Messages are never read."""

    form: str  # "guard", "server", "behind_skein", "after_loading" or "in_stream"
    window: int | None
    prompt_tokens: int | None
    max_safe_ctx: int | None

    @property
    def by_guard(self) -> bool:
        return self.form == "guard"


@dataclass(frozen=True, slots=True)
class CannotLoad:
    """The model does not load at its configured size. It says nothing about the prompt."""

    max_ctx: int | None
    requested_ctx: int | None


Setback = Refusal | CannotLoad  # an error after which the request may be sent again


def positive_int(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 1 << 40 else None


def read_error(payload: bytes) -> dict[str, Any]:
    """The error object in a JSON body or event, over any fields beside it; empty if there is none."""
    try:
        body = msgspec.json.decode(payload, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}
    error = body.get("error")
    return body | error if isinstance(error, dict) else body


def read_refusal(
    error: Mapping[str, Any], status: int, headers: Mapping[str, str], after_loading: bool = False
) -> Refusal | None:
    """The type alone decides: 400, 413 and 200 all carry overflows, and all carry other things too."""
    if error.get("type") != OVERFLOW_TYPE:
        return None
    header = headers.get(MAX_SAFE_CTX_HEADER, "")
    if error.get("code") == GUARD_CODE:
        form = "guard"
    elif status == 200:
        form = "after_loading" if after_loading else "in_stream"
    else:
        form = "behind_skein" if status == 413 else "server"
    return Refusal(
        form,
        positive_int(error.get(WINDOW_FIELD)),
        positive_int(error.get(PROMPT_TOKENS_FIELD)),
        positive_int(int(header)) if re.fullmatch("[0-9]{1,12}", header) else None,
    )


def read_cannot_load(error: Mapping[str, Any]) -> CannotLoad | None:
    if error.get("type") != CANNOT_LOAD_TYPE:
        return None
    return CannotLoad(positive_int(error.get("max_ctx")), positive_int(error.get("requested_ctx")))


def is_loading_text(event: Mapping[str, Any]) -> bool:
    """llama-swap marks nothing, but a model's own chunks have an id, an index and more."""
    match event:
        case {"choices": [{"delta": {"reasoning_content": str()}} as choice]} if (
            len(event) == len(choice) == 1
        ):
            return True
    return event.get(LOADING_FIELD) is True


def tokenize_request(content: list[str | int], starts_prompt: bool) -> dict[str, Any]:
    return {"content": content, "add_special": starts_prompt}


def guard_bytes(role: str, content_bytes: int) -> int:
    """What one message adds to the guard's count, given the length of its `content` as raw JSON."""
    return content_bytes + len(role.encode()) + GUARD_BYTES_PER_MESSAGE


def guard_allows(max_safe_ctx: int) -> int:
    """The most bytes that pass: the guard rounds down."""
    return (max_safe_ctx + 1) * GUARD_BYTES_PER_TOKEN - 1


def fits_in_path(model: str) -> bool:
    """Servers decode and then clean a path, so even a quoted `..` could reach another route."""
    return bool(_PATH_SAFE.fullmatch(model)) and not {"", ".", ".."} & set(model.split("/"))


def fit_path(model: str) -> str:
    return f"{FIT}/{quote(model, safe='')}"


def config_path(model: str) -> str:
    return f"/api/models/config/{quote(model, safe='')}"


def upstream_path(model: str, path: str) -> str:
    """Loads the model if it is not running, and skips the guard: never for a generation."""
    return f"{UPSTREAM}{quote(model, safe='/:')}{path}"


def router_props_path(model: str) -> str:
    return f"{PROPS}?model={quote(model, safe='')}&autoload=false"
