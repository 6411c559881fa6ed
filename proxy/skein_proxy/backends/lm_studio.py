"""LM Studio. By default it cuts the middle out of a long prompt, and no route of it counts."""

import re

from pydantic import AliasPath, Field, OnErrorOmit

from skein_proxy.backends.caller import Answer, Caller, Limit
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.protocol import (
    LOAD_SECONDS,
    Backend,
    ErrorReply,
    Overflow,
    Refusal,
    Setback,
    Target,
)

OWNER = "organization_owner"  # too common a placeholder to go by alone
MODELS = "/api/v1/models"
OLDER_MODELS = "/api/v0/models"  # before 0.4

# It refuses when the part that it would keep is too large by itself. Its errors have no type.
_OVERFLOW_WORDS = re.compile(
    "Trying to keep the first|Cannot truncate prompt|greater than the context length"
    "|exceeds the available context size"
)


class Instance(Answer):
    id: str
    window: Limit = Field(None, validation_alias=AliasPath("config", "context_length"))


class Entry(Answer):
    """Its `max_context_length` is the training length, and so is not read."""

    key: str
    type: str = "llm"
    loaded_instances: list[Instance]
    vision: bool | None = Field(None, validation_alias=AliasPath("capabilities", "vision"))

    def answers_to(self, name: str | None) -> bool:
        return name in (self.key, *(instance.id for instance in self.loaded_instances))


class Models(Answer):
    models: list[OnErrorOmit[Entry]] = Field(min_length=1)


class OlderEntry(Answer):
    id: str
    type: str = "llm"
    state: str
    loaded_context_length: Limit = None

    def as_entry(self) -> Entry:
        instance = {"id": self.id, "config": {"context_length": self.loaded_context_length}}
        loaded = [Instance.model_validate(instance)] if self.state == "loaded" else []
        fields = {"key": self.id, "type": self.type, "loaded_instances": loaded}
        return Entry.model_validate(fields | {"capabilities": {"vision": self.type == "vlm"}})


class OlderModels(Answer):
    data: list[OlderEntry] = Field(min_length=1)


class LmStudio(Backend):
    name = "LM Studio"
    how_to_enlarge = "Load the model in LM Studio with a larger context length"
    overflow = Overflow.CUTS
    loads_on_demand = True
    stores_replies = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        if not await listing.is_served(ask):
            return False
        if await ask.has(MODELS, Models, if_failing=listing.owner == OWNER):
            return True
        return await ask.has(OLDER_MODELS, OlderModels)

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        """A name is an instance's or a model's. Any loaded model may answer to some other name."""
        entries = await _entries(ask)
        loaded = [
            instance
            for entry in entries
            if not entry.type.startswith("embedding")
            for instance in entry.loaded_instances
        ]
        instances = [instance for instance in loaded if instance.id == name]
        models = [entry.loaded_instances for entry in entries if entry.key == name]
        if not instances:
            instances = models[0] if models else loaded
        window = min(filter(None, (instance.window for instance in instances)), default=None)
        is_listed = models or any(instance.id == name for instance in instances)
        return Target(name if is_listed else None, bool(instances), window)

    async def read_vision(self, target: Target, ask: Caller) -> bool | None:
        entries = await _entries(ask)
        return next((entry.vision for entry in entries if entry.answers_to(target.id)), None)

    async def load(self, target: Target, name: str, ask: Caller, linger: bool) -> None:
        """By a one-token chat. Its load route would skip the user's rules for unloading models."""
        if not target.running:
            body = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            await ask.anew(LOAD_SECONDS).call("POST", "/v1/chat/completions", body)

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        words = str(reply.error.get("message") or reply.error.get("error"))
        return Refusal("server", None, None) if _OVERFLOW_WORDS.search(words) else None


async def _entries(ask: Caller) -> list[Entry]:
    report = await ask.get(MODELS, Models)
    if report:
        return report.models
    older = await ask.get(OLDER_MODELS, OlderModels)
    return [entry.as_entry() for entry in older.data] if older else []
