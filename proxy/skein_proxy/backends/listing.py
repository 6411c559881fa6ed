"""The model list that every OpenAI-compatible server has, and by which servers are told apart."""

from functools import cache
from typing import Any, TypeVar

from pydantic import OnErrorOmit, TypeAdapter

from skein_proxy.backends.caller import Answer, Caller

MODELS = "/v1/models"


class Listed(Answer):
    """One entry. A backend subclasses it to read the fields that are its own."""

    id: str
    owned_by: object = None
    aliases: list[str] | None = None


L = TypeVar("L", bound=Listed)


class Listing(Answer):
    data: list[Any]

    @classmethod
    async def fetch(cls, ask: Caller) -> "Listing":
        return await ask.get(MODELS, cls) or cls(data=[])

    async def is_served(self, ask: Caller) -> bool:
        """Whether the server has the route at all, even if it has no models yet."""
        return bool(self.data) or await ask.has(MODELS, Answer)

    def entries(self, shape: type[L]) -> list[L]:
        """Those that have this shape."""
        return list(_reader(shape).validate_python(self.data))

    def find(self, name: str, shape: type[L]) -> L | None:
        """The entry with this id, or else one with this alias."""
        named = (each for each in self.entries(shape) if name in (each.id, *(each.aliases or ())))
        return min(named, key=lambda entry: entry.id != name, default=None)

    @property
    def owner(self) -> object:
        return next((entry.owned_by for entry in self.entries(Listed)), None)


@cache
def _reader(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[OnErrorOmit[shape]])
