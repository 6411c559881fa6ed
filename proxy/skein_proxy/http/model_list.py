"""The model list, with each model's ceiling as its `context_length`."""

from typing import Any

import msgspec
from pydantic import ValidationError

from skein_proxy.backend.client import Credentials
from skein_proxy.backend.reports import ModelList
from skein_proxy.backend.windows import HOLD_REQUEST_SECONDS, Windows

PATHS = ("/v1/models", "/models")
CEILING_FIELD = "context_length"
VERIFIED_FIELD = "context_verified"


async def with_ceilings(body: bytes, windows: Windows, credentials: Credentials) -> bytes:
    try:
        listing, document = ModelList.model_validate_json(body), msgspec.json.decode(body)
    except (ValidationError, ValueError):
        return body
    models = await windows.survey(listing, credentials, HOLD_REQUEST_SECONDS)
    entries: list[dict[str, Any]] = [entry for entry in document["data"] if isinstance(entry, dict)]
    for entry in entries:
        # The backend's own figure is a configured size or a training length, and agents would believe it.
        entry.pop(CEILING_FIELD, None)
        if (model := models.get(str(entry.get("id")))) and (ceiling := model.limits.ceiling):
            entry |= {CEILING_FIELD: ceiling.value, VERIFIED_FIELD: ceiling.verified}
    return msgspec.json.encode(document)
