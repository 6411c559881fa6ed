"""The model list, with each model's ceiling as its `context_length`."""

from typing import Any

import msgspec
from pydantic import ValidationError

from skein_proxy.backends.catalog import HOLD_REQUEST_SECONDS, Catalog
from skein_proxy.backends.client import Credentials
from skein_proxy.backends.listing import Listing

PATHS = ("/v1/models", "/models")
CEILING_FIELD = "context_length"
VERIFIED_FIELD = "context_verified"


async def with_ceilings(body: bytes, catalog: Catalog, credentials: Credentials) -> bytes:
    try:
        listing, document = Listing.model_validate_json(body), msgspec.json.decode(body)
    except (ValidationError, ValueError):
        return body
    models = await catalog.survey(listing, catalog.caller(credentials), HOLD_REQUEST_SECONDS)
    entries: list[dict[str, Any]] = [entry for entry in document["data"] if isinstance(entry, dict)]
    for entry in entries:
        # The backend's own is a configured size or a training length, which agents would believe.
        entry.pop(CEILING_FIELD, None)
        if (model := models.get(str(entry.get("id")))) and (ceiling := model.limits.ceiling):
            entry |= {CEILING_FIELD: ceiling.value, VERIFIED_FIELD: ceiling.verified}
    return msgspec.json.encode(document)
