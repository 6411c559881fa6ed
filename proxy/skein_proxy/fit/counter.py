"""Counting a request's texts and prompts: exactly with the model's tokenizer, or by estimate."""

import asyncio
import math
import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from cachetools import LRUCache

from skein_proxy.apis.base import Json
from skein_proxy.apis.document import Document
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.protocol import Tokenizer
from skein_proxy.fit.estimate import estimate
from skein_proxy.fit.request import Request
from skein_proxy.fit.template import measure_template
from skein_proxy.fit.thread import IMAGE_TOKENS
from skein_proxy.trim.conversation import Role
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.size import Costs, Template, bulk, slices

_BATCH_CHARACTERS = 128 * 1024
_LOOKUPS_BETWEEN_YIELDS = 1000
_MOSTLY_KNOWN = 0.7  # of a conversation's text

# A lone line break between two visible characters ends a token in the common tokenizers, so a
# rendered prompt that is cut there adds up exactly.
_SEAM = re.compile(r"\S\n(?=[^\s/])")
_RUN_CHARACTERS = 2048


class Counts:
    """What all requests' counters have learned, by the hash of what they counted."""

    def __init__(self) -> None:
        # Room for 30,000 short texts, or for 250 MB of long ones.
        self.texts: LRUCache[int, Sequence[int]] = LRUCache(1 << 19, lambda of: 16 + len(of))
        self.templates: LRUCache[int, Template] = LRUCache(256)


class Counter(Protocol):
    """Counts for one request. Its methods may raise `CallFailed` and `Unreadable`."""

    is_exact: bool
    has_counted: bool  # the model has answered it, and so is running

    async def costs(self) -> Costs:
        """What each piece of the conversation takes."""

    async def template(self, document: Document, like: Template | None = None) -> Template:
        """What the chat template adds, with this document's tools. `like` is with other tools."""

    async def count_prompt(
        self, document: Document, messages: Sequence[Json], hurried: bool
    ) -> int:
        """The server's own count of the document with these messages, less their images."""


class EstimatingCounter:
    is_exact = has_counted = False

    def __init__(self, request: Request) -> None:
        self._request = request
        self._costs: Costs | None = None

    async def costs(self) -> Costs:
        if self._costs is None:
            document = await self._request.document()
            counts = await self._request.compute(
                lambda: estimate(texts_to_count(document.conversation))
            )
            self._costs = Costs(await self.template(document), counts, IMAGE_TOKENS)
        return self._costs

    async def template(self, document: Document, like: Template | None = None) -> Template:
        tools = bytes(document.options.get("tools", b"")).decode()
        # JSON schemas are mostly marks, which merge far better there than in other text.
        return Template(base=Template().base + math.ceil(bulk(tools) * 2 / 3))

    async def count_prompt(
        self, document: Document, messages: Sequence[Json], hurried: bool
    ) -> int:
        raise CallFailed("there is no tokenizer")


class ExactCounter:
    """Sends each text to the tokenizer once, so that a turn costs what is new in it.

    `hurried` and `patient` are the same tokenizer, with a short and a long time limit. Counts are
    shared with other requests of the same `scope`.
    """

    is_exact = True

    def __init__(
        self, request: Request, hurried: Tokenizer, patient: Tokenizer, known: Counts, scope: int
    ) -> None:
        self._request = request
        self._hurried = hurried
        self._patient = patient
        self._known = known
        self._scope = scope
        self._costs: Costs | None = None
        self._is_busy = False
        self.has_counted = False

    async def costs(self) -> Costs:
        if self._costs is None:
            self._costs = await self._count_pieces()
        return self._costs

    async def template(self, document: Document, like: Template | None = None) -> Template:
        key = self._template_key(document)
        template = self._known.templates.get(key)
        if template is None:
            template = await measure_template(
                self._patient, document.options, _has_system(document), like
            )
            self._known.templates[key] = template
        return template

    async def count_prompt(
        self, document: Document, messages: Sequence[Json], hurried: bool
    ) -> int:
        """The rendered prompt is counted in runs, of which a growing one has most in common."""
        if self._is_busy:
            raise CallFailed("the tokenizer is busy")
        tokenizer = self._hurried if hurried else self._patient
        chat = await self._request.compute(lambda: document.as_chat(messages))
        runs = list(_runs(await tokenizer.render(chat)))
        keys = [hash((self._scope, run, number == 0)) for number, run in enumerate(runs)]
        known = [self._known.texts.get(key) for key in keys]
        missing = [number for number, counts in enumerate(known) if counts is None]
        found = await _count(tokenizer, [runs[number] for number in missing], 0 in missing)
        for number, tokens in zip(missing, found, strict=True):
            self._known.texts[keys[number]] = (tokens,)
        self.has_counted = True
        return sum(found) + sum(counts[0] for counts in known if counts)

    async def _count_pieces(self) -> Costs:
        document, progress = await self._request.document(), self._request.progress
        texts = await self._request.compute(lambda: texts_to_count(document.conversation))
        counts = {text: progress.counts[text] for text in texts if text in progress.counts}
        counts |= await self._recall([text for text in texts if text not in counts])
        new = [text for text in texts if text not in counts]
        mostly_known = sum(map(len, counts)) >= sum(map(len, texts)) * _MOSTLY_KNOWN
        can_hurry = mostly_known and self._template_key(document) in self._known.templates
        try:
            counts |= await self._count_texts(self._hurried if can_hurry else self._patient, new)
            progress.counts = counts
        except CallFailed:
            if not can_hurry:
                raise
            # A busy tokenizer must not move the cut, so only the new text is guessed at.
            self._is_busy = True
            counts |= await self._request.compute(lambda: estimate(new))
        return Costs(await self.template(document), counts, IMAGE_TOKENS)

    def _template_key(self, document: Document) -> int:
        return hash((self._scope, _has_system(document), document.options_key))

    async def _recall(self, texts: Sequence[str]) -> dict[str, Sequence[int]]:
        counts: dict[str, Sequence[int]] = {"": ()}
        for number, text in enumerate(texts, 1):
            known = self._known.texts.get(hash((self._scope, text)))
            if known is not None:
                counts[text] = known
            if number % _LOOKUPS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return counts

    async def _count_texts(
        self, tokenizer: Tokenizer, texts: Sequence[str]
    ) -> dict[str, Sequence[int]]:
        """The tokens in each slice of each text."""
        counts: dict[str, Sequence[int]] = {}
        for batch in _batches(texts):
            found = iter(await _count(tokenizer, [part for text in batch for part in slices(text)]))
            self.has_counted = True
            for text in batch:
                counts[text] = [next(found) for _ in slices(text)]
                self._known.texts[hash((self._scope, text))] = counts[text]
        return counts


def _has_system(document: Document) -> bool:
    conversation = document.conversation
    return bool(conversation.system) or conversation.messages[0].role is Role.SYSTEM


async def _count(tokenizer: Tokenizer, texts: Sequence[str], starts: bool = False) -> list[int]:
    counts: list[int] = []
    for batch in _batches(texts):
        counts += await tokenizer.count(batch, starts_prompt=starts and not counts)
    return counts


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = characters = 0
    for end, text in enumerate(texts, 1):
        characters += len(text) + 32
        if characters >= _BATCH_CHARACTERS or end == len(texts):
            yield texts[start:end]
            start, characters = end, 0


def _runs(prompt: str) -> Iterator[str]:
    start = 0
    while seam := _SEAM.search(prompt, start + _RUN_CHARACTERS):
        yield prompt[start : seam.end()]
        start = seam.end()
    yield prompt[start:]
