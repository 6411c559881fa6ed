"""A request while it is being mended."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from typing import Any, TypeVar

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json
from skein_proxy.apis.prompt import Prompt, read_prompt, with_fields

T = TypeVar("T")

_MOST_REMEMBERED = 1 << 15  # messages, for each question


class Memo:
    """Remembers answers about messages by their hashes, so that a turn reads only its new ones."""

    def __init__(self) -> None:
        self._answers: dict[object, dict[int, Any]] = defaultdict(dict)

    def ask(
        self,
        question: Callable[[ConversationApi, Raw], T],
        api: ConversationApi,
        items: Sequence[Raw],
    ) -> list[T]:
        """Return the answer for each message."""
        known = self._answers[question, api]
        if len(known) > _MOST_REMEMBERED:  # not cleared, as another thread may be reading it
            known = self._answers[question, api] = {}
        return [
            known[key] if key in known else known.setdefault(key, question(api, item))
            for key, item in zip(map(digest, items), items, strict=True)
        ]


class Patient(Struct):
    """A request's body as the mends so far have left it, and what they have found."""

    api: ConversationApi
    body: bytes
    prompt: Prompt
    memo: Memo
    has_surrogates: bool = False  # `prompt` was read from a copy of the body without them
    has_recent_cut_call: bool = False  # the model has not replied since a call that was cut off
    # A trim is planned on the messages as their authors sent them, and its roles are mended after.
    before_roles: tuple[bytes, Prompt] | None = None
    tagged: Set[int] = frozenset()  # the indexes of those messages whose text was moved and tagged

    def ask(self, question: Callable[[ConversationApi, Raw], T]) -> list[T]:
        return self.memo.ask(question, self.api, self.prompt.items)

    def rewrite(self, items: Sequence[Raw | Json], fields: Json | None = None) -> None:
        """Replace the messages and these fields. Everything else keeps its bytes."""
        self.body = with_fields(self.body, {**(fields or {}), self.api.messages_field: items})
        self.prompt = read_prompt(self.body)
