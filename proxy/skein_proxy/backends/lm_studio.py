"""LM Studio. By default it cuts the middle out of a long prompt. It has no route to count with."""

import re
from typing import NamedTuple

from skein_proxy.backends import chat_template, llama_cpp
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.overflow import CUTS
from skein_proxy.backends.protocol import (
    LOAD_SECONDS,
    Backend,
    ErrorReply,
    PoolFull,
    Refusal,
    Setback,
    Target,
    TemplateError,
    Traits,
)
from skein_proxy.backends.reports import entries_at, flag_at, limit_at
from skein_proxy.window.pool import Slots

OWNER = "organization_owner"  # too common a placeholder to go by alone
MODELS = "/api/v1/models"
OLDER_MODELS = "/api/v0/models"  # before 0.4

_DEFAULT_PREDICTIONS = 4  # how many requests it runs at once, from 0.4 on
# It refuses when the part that it would keep is too large by itself. Its errors have no type.
_OVERFLOW_WORDS = re.compile(
    "Trying to keep the first|Cannot truncate prompt|greater than the context length"
    "|exceeds the available context size"
)
_TEMPLATE_WORDS = "Error rendering prompt with jinja template"


class _Instance(NamedTuple):
    """One loaded copy of a model. Its window is not `max_context_length`, the training length."""

    id: str
    model: str
    window: int | None
    predictions: int
    vision: bool | None


class LmStudio(Backend):
    name = "LM Studio"
    how_to_enlarge = "Load the model in LM Studio with a larger context length"
    overflow = CUTS
    loads_on_demand = True
    stores_replies = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        if not listing.is_served:
            return False
        newer = await ask.probe(MODELS)
        if entries_at(newer, "models", "key") or (newer is None and listing.owner == OWNER):
            return True
        return bool(entries_at(await ask.probe(OLDER_MODELS), "data", named_by="state"))

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        is_listed, instances = await _answering_to(name, ask)
        window = min(filter(None, (instance.window for instance in instances)), default=None)
        return Target(name if is_listed else None, bool(instances), window)

    async def read_slots(self, target: Target, ask: Caller) -> Slots | None:
        """Return how many requests the model runs at once. They all share one pool."""
        _, instances = await _answering_to(target.id or "", ask)
        return next((Slots(each.predictions, each.predictions > 1) for each in instances), None)

    async def read_traits(self, target: Target, ask: Caller) -> Traits:
        _, instances = await _answering_to(target.id or "", ask)
        return Traits(next((each.vision for each in instances), None))

    async def load(self, target: Target, name: str, ask: Caller, linger: bool) -> None:
        """Load the model with a one-token chat request.

        LM Studio's own load route would skip the user's rules for unloading models.
        """
        if not target.running:
            body = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            await ask.anew(LOAD_SECONDS).call("POST", "/v1/chat/completions", body)

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        if llama_cpp.POOL_FULL in reply.words:
            return PoolFull()
        if _TEMPLATE_WORDS in reply.words:
            return chat_template.read_error(reply) or TemplateError()
        return Refusal() if _OVERFLOW_WORDS.search(reply.words) else None


async def _answering_to(name: str, ask: Caller) -> tuple[bool, list[_Instance]]:
    """Whether an instance or a model has this name, and the instances that may answer to it."""
    models, loaded = await _models(ask)
    named = [each for each in loaded if each.id == name]
    if named or name in models:
        return True, named or [each for each in loaded if each.model == name]
    return False, loaded


async def _models(ask: Caller) -> tuple[list[str], list[_Instance]]:
    """Every model's name, and the instances that can generate."""
    if newer := entries_at(await ask.get(MODELS), "models", named_by="key"):
        return [entry["key"] for entry in newer], [
            _Instance(
                each["id"],
                entry["key"],
                limit_at(each, "config", "context_length"),
                limit_at(each, "config", "parallel") or _DEFAULT_PREDICTIONS,
                flag_at(entry, "capabilities", "vision"),
            )
            for entry in newer
            if entry.get("type") != "embedding"
            for each in entries_at(entry, "loaded_instances", named_by="id")
        ]
    older = entries_at(await ask.get(OLDER_MODELS), "data", named_by="id")
    return [entry["id"] for entry in older], [
        _Instance(
            entry["id"],
            entry["id"],
            limit_at(entry, "loaded_context_length"),
            1,
            entry.get("type") == "vlm",
        )
        for entry in older
        if entry.get("state") == "loaded" and entry.get("type") != "embeddings"
    ]
