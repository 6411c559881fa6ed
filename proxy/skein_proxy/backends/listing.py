"""The model list that every OpenAI-compatible server has, and by which servers are told apart."""

from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.reports import entries_at, texts_at

MODELS = "/v1/models"
NO_MODEL_SERVER = "no model server"  # stands for the kind of something that has no such list


class Listing:
    def __init__(self, report: Json | None) -> None:
        self.is_served = "data" in (report or ())  # there is a list, if perhaps no models yet
        self.entries = entries_at(report, "data", named_by="id")
        self.owner = self.entries[0].get("owned_by") if self.entries else None

    @classmethod
    async def fetch(cls, ask: Caller) -> "Listing":
        return cls(await ask.get(MODELS))

    def find(self, name: str, *aliases_at: str) -> Json | None:
        """The entry with this id, or else one with this alias."""
        named = (
            each for each in self.entries if name in (each["id"], *texts_at(each, *aliases_at))
        )
        return min(named, key=lambda entry: entry["id"] != name, default=None)
