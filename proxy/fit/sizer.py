"""The size of one request and of its trims, by the backend's tokenizer or else by estimate."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from cachetools import LRUCache

from proxy.apis.base import ConversationApi, Json
from proxy.apis.document import Document
from proxy.backend.client import Backend, Credentials
from proxy.backend.template import measure_template
from proxy.backend.tokenizer import Tokenizer, new_count_cache
from proxy.backend.windows import Model
from proxy.fit.estimate import estimate
from proxy.fit.memory import IMAGE_TOKENS, Corrections, Memory
from proxy.trim.conversation import Role
from proxy.trim.markers import texts_to_count
from proxy.trim.size import Costs, Template

T = TypeVar("T")

_OFF_LOOP_BYTES = 512 * 1024  # a larger body takes long enough to stall other clients' streams


class Knowledge:
    """The bounded caches that all requests share."""

    def __init__(self) -> None:
        self.counts = new_count_cache()
        self.templates: LRUCache[int, Template] = LRUCache(256)
        self.memory = Memory()


class Sizer:
    """Methods raise `Unreadable`, and those that need the tokenizer `CountingFailed`."""

    def __init__(
        self,
        api: ConversationApi,
        body: bytes,
        guarded: bool,
        model: Model,
        backend: Backend,
        credentials: Credentials,
        knowledge: Knowledge,
    ) -> None:
        self._api = api
        self._body = body
        self._guarded = guarded
        self._model = model
        self._knowledge = knowledge
        self._document: Document | None = None
        self._counted: tuple[int, Costs] | None = None  # with the epoch that they belong to
        self.tokenizer = Tokenizer(backend, model, credentials, knowledge.counts)

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work) if len(self._body) > _OFF_LOOP_BYTES else work()

    async def document(self) -> Document:
        if self._document is None:
            self._document = await self.compute(lambda: Document(self._api, self._body, self._guarded))
        return self._document

    async def counted(self) -> Costs:
        epoch = self._model.epoch
        if self._counted is None or self._counted[0] != epoch:
            document = await self.document()
            counts = await self.tokenizer.count(await self.compute(lambda: texts_to_count(document.conversation)))
            self._counted = epoch, Costs(await self._template(document), counts, IMAGE_TOKENS)
        return self._counted[1]

    async def estimated(self) -> Costs:
        document = await self.document()
        tools = bytes(document.options.get("tools", b"")).decode()
        counts = await self.compute(lambda: estimate([*texts_to_count(document.conversation), tools]))
        # JSON schemas are mostly marks, which merge far better there than in other text.
        return Costs(Template(base=Template().base + sum(counts[tools]) * 2 // 3), counts, IMAGE_TOKENS)

    async def exact(self, messages: Sequence[Json], corrections: Corrections) -> int:
        """The server's own count, with images at the best figure that we have for them."""
        document = await self.document()
        chat, images = await self.compute(lambda: (document.as_chat(messages), document.images_in(messages)))
        return await self.tokenizer.count_prompt(chat) + images * corrections.image_tokens

    async def _template(self, document: Document) -> Template:
        conversation = document.conversation
        has_system = bool(conversation.system) or conversation.messages[0].role is Role.SYSTEM
        key = hash((self._model.epoch, has_system, *(bytes(value) for value in document.options.values())))
        template = self._knowledge.templates.get(key)
        if template is None:
            template = await measure_template(self.tokenizer, document.options, has_system)
            self._knowledge.templates[key] = template
        return template


def correct(corrections: Corrections, ours: int, theirs: int, images: int) -> None:
    """Learn from the backend's count of a prompt. Steps are coarse, so that the cut seldom moves."""
    if images:
        extra = (theirs - ours * corrections.factor) / images
        corrections.image_tokens += max(math.ceil(extra / IMAGE_TOKENS - 0.25), 0) * IMAGE_TOKENS
    else:
        corrections.factor = 2 ** (math.ceil(math.log2(theirs / max(ours, 1)) * 16 - 0.25) / 16)
