"""The size of one request and of its trims, by the backend's tokenizer or else by estimate."""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from cachetools import LRUCache

from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.document import Document
from skein_proxy.backend.client import Backend, Credentials
from skein_proxy.backend.counts import CountCache
from skein_proxy.backend.template import measure_template
from skein_proxy.backend.tokenizer import CountingFailed, Tokenizer
from skein_proxy.backend.windows import Model
from skein_proxy.fit.estimate import estimate
from skein_proxy.fit.memory import IMAGE_TOKENS, Corrections, Memory
from skein_proxy.trim.conversation import Role
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.plan import plan
from skein_proxy.trim.report import CannotFit
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template

T = TypeVar("T")

# For each call to the tokenizer: when we can do without its answer, and when we hardly can.
HURRIED_SECONDS = 2
PATIENT_SECONDS = 20

# Work on a body with more bytes or JSON objects than this would stall other clients' streams.
_OFF_LOOP_BYTES = 512 * 1024
_OFF_LOOP_OBJECTS = 1500
_MOSTLY_KNOWN = 0.7  # of a conversation's text


class Knowledge:
    """The bounded caches that all requests share."""

    def __init__(self) -> None:
        self.counts = CountCache()
        self.templates: LRUCache[int, Template] = LRUCache(256)
        self.memory = Memory()

    def forget(self) -> None:
        """For when no entry can be asked for again. The counts take the same room either way."""
        self.templates.clear()
        self.memory.clear()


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
        self._estimated: Costs | None = None
        self._tokenizer = partial(Tokenizer, backend, model, credentials, knowledge.counts)
        self._tokenizer_is_busy = False
        self._off_loop = len(body) > _OFF_LOOP_BYTES or body.count(b"{") > _OFF_LOOP_OBJECTS
        self.has_counted = False  # which shows that the model is running

    async def compute(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(work) if self._off_loop else work()
        except RecursionError:
            raise Unreadable from None

    async def document(self) -> Document:
        if self._document is None:
            self._document = await self.compute(
                lambda: Document(self._api, self._body, self._guarded)
            )
        return self._document

    async def counted(self, seconds: float) -> Costs:
        epoch = self._model.epoch
        if self._counted is None or self._counted[0] != epoch:
            self._counted = epoch, await self._count(await self.document(), seconds)
        return self._counted[1]

    async def estimated(self) -> Costs:
        if self._estimated is None:
            document = await self.document()
            tools = bytes(document.options.get("tools", b"")).decode()
            counts = await self.compute(
                lambda: estimate([*texts_to_count(document.conversation), tools])
            )
            # JSON schemas are mostly marks, which merge far better there than in other text.
            self._estimated = Costs(
                Template(base=Template().base + sum(counts[tools]) * 2 // 3), counts, IMAGE_TOKENS
            )
        return self._estimated

    async def exact(
        self, messages: Sequence[Json], corrections: Corrections, seconds: float
    ) -> int:
        """The server's own count, with images at the best figure that we have for them."""
        if self._tokenizer_is_busy:
            raise CountingFailed
        document = await self.document()
        chat, images = await self.compute(
            lambda: (document.as_chat(messages), document.images_in(messages))
        )
        tokens = await self._tokenizer(seconds).count_prompt(chat)
        self.has_counted = True
        return tokens + images * corrections.image_tokens

    async def never_passes(self, guard_bytes: int) -> bool:
        """Whether even the shortest trim is over the guard. It takes no tokenizer to tell."""
        conversation, costs = (await self.document()).conversation, await self.estimated()
        return isinstance(
            await self.compute(lambda: plan(conversation, costs, Size(UNLIMITED, guard_bytes))),
            CannotFit,
        )

    async def _count(self, document: Document, seconds: float) -> Costs:
        conversation, tokenizer = document.conversation, self._tokenizer(seconds)
        has_system = bool(conversation.system) or conversation.messages[0].role is Role.SYSTEM
        key = hash(
            (self._model.epoch, has_system, *(bytes(value) for value in document.options.values()))
        )
        template = self._knowledge.templates.get(key)
        texts = await self.compute(lambda: texts_to_count(conversation))
        counts, new = await tokenizer.recall(texts)
        if template and sum(map(len, counts)) >= sum(map(len, texts)) * _MOSTLY_KNOWN:
            # A busy tokenizer must not move the cut, so guess at the new text alone.
            try:
                counts |= await self._tokenizer(HURRIED_SECONDS).count(new)
            except CountingFailed:
                self._tokenizer_is_busy = True
                counts |= await self.compute(lambda: estimate(new))
                return Costs(template, counts, IMAGE_TOKENS)
        else:
            counts |= await tokenizer.count(new)
            template = template or await measure_template(tokenizer, document.options, has_system)
            self._knowledge.templates[key] = template
        self.has_counted |= bool(new)
        return Costs(template, counts, IMAGE_TOKENS)


def correct(corrections: Corrections, ours: int, theirs: int, images: int) -> None:
    """Learn from the backend's count of a prompt. Steps are coarse, so that the cut seldom moves."""
    if images:
        extra = (theirs - ours * corrections.factor) / images
        corrections.image_tokens += max(math.ceil(extra / IMAGE_TOKENS - 0.25), 0) * IMAGE_TOKENS
    else:
        corrections.factor = 2 ** (math.ceil(math.log2(theirs / max(ours, 1)) * 16 - 0.25) / 16)
