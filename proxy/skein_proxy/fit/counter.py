"""Counting a request's texts and prompts, with the model's tokenizer for as long as it answers."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence

from cachetools import LRUCache

from skein_proxy.apis.base import Json
from skein_proxy.apis.document import Document
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.estimate import with_markup_escaped
from skein_proxy.backends.protocol import Tokenizer
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.request import Request
from skein_proxy.fit.template import measure_template
from skein_proxy.trim.conversation import Kind, Role
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.size import Template, slices

_PATIENT_SECONDS = 20  # the timeout for a count that a trim depends on
_BATCH_CHARACTERS = 128 * 1024
_LOOKUPS_BETWEEN_YIELDS = 1000
_MOSTLY_KNOWN = 0.7  # of a conversation's text

# A lone line break between two visible characters ends a token in the common tokenizers, so a
# rendered prompt that is cut there adds up exactly.
_SEAM = re.compile(r"\S\n(?=[^\s/])")
_RUN_CHARACTERS = 2048

TextCounts = dict[str, Sequence[int]]  # the tokens in each slice of each text


class Counts:
    """What all requests' counters have learned, by the hash of what they counted."""

    def __init__(self) -> None:
        # Room for 30,000 short texts, or for 250 MB of long ones.
        self.texts: LRUCache[int, Sequence[int]] = LRUCache(1 << 19, lambda of: 16 + len(of))
        self.templates: LRUCache[int, Template] = LRUCache(256)


class Counter:
    """Counts tokens for one request. Each text is sent once, so a turn costs only what is new.

    It never fails: what the tokenizer does not count is estimated, and estimates are cached apart
    from exact counts.
    """

    def __init__(self, request: Request, visit: Visit, known: Counts) -> None:
        self._request = request
        self._known = known
        self._scope = visit.scope
        self._estimate = visit.server.backend.estimate
        self._patient = visit.tokenizer(_PATIENT_SECONDS)
        self._hurried = visit.tokenizer(visit.overflow.count_seconds)
        self._pieces: tuple[Template, TextCounts] | None = None
        self.is_exact = self._patient.is_exact  # all or nearly all pieces were counted exactly
        self.has_counted = False  # the model has answered, and so is running
        self.failure: CallFailed | None = None

    def give_up(self) -> None:
        """Stop calling the tokenizer, and estimate for the rest of this request."""
        self._patient = self._hurried = self._estimate

    async def pieces(self) -> tuple[Template, TextCounts]:
        """What the chat template adds, and the tokens in each text. Raises `Unreadable`."""
        if self._pieces is None:
            document = await self._request.document()
            template = await self.template(document)
            self._pieces = template, await self._count_pieces(document, template)
        return self._pieces

    async def template(self, document: Document, like: Template | None = None) -> Template:
        """Return what the chat template adds to a prompt with this document's tools.

        `like` is a measurement with other tools, most of which can be reused.
        """
        conversation, tokenizer = document.conversation, self._patient
        has_system = bool(conversation.system) or conversation.messages[0].role is Role.SYSTEM
        key = self._key(tokenizer, has_system, document.options_key)
        if (template := self._known.templates.get(key)) is None:
            try:
                template = await measure_template(tokenizer, document.options, has_system, like)
            except CallFailed:
                self.give_up()
                return await self.template(document, like)
            self._known.templates[key] = template
        return template

    async def count_texts(self, texts: Sequence[str]) -> TextCounts:
        """Count a few texts that are not in the request."""
        known = {text: self._known.texts.get(self._key(self._patient, text)) for text in texts}
        counts = {text: counts for text, counts in known.items() if counts is not None}
        try:
            new = [text for text in texts if text not in counts]
            return counts | await self._count_texts(self._patient, new, lambda text: False)
        except CallFailed:
            self.give_up()
            return await self.count_texts(texts)

    async def count_prompt(
        self, document: Document, messages: Sequence[Json], hurried: bool
    ) -> tuple[int, bool]:
        """Return the tokens in a prompt of these messages, and whether that count is exact.

        Images are not counted.
        """
        chat = await self._request.compute(lambda: document.as_chat(messages))
        tokenizer = self._hurried if hurried else self._patient
        try:
            return await self._count_rendered(tokenizer, chat), tokenizer.is_exact
        except CallFailed as failure:
            self.failure = failure
            return await self._count_rendered(self._estimate, chat), False

    async def _count_rendered(self, tokenizer: Tokenizer, chat: Json) -> int:
        """Render the prompt and count it in runs of lines, which the next turn finds cached."""
        runs = list(_runs(await tokenizer.render(chat)))
        keys = [self._key(tokenizer, run, number == 0) for number, run in enumerate(runs)]
        known = [self._known.texts.get(key) for key in keys]
        missing = [number for number, counts in enumerate(known) if counts is None]
        found = await _count(tokenizer, [runs[number] for number in missing], 0 in missing)
        for number, tokens in zip(missing, found, strict=True):
            self._known.texts[keys[number]] = (tokens,)
        self.has_counted |= tokenizer.is_exact
        return sum(found) + sum(counts[0] for counts in known if counts)

    async def _count_pieces(self, document: Document, template: Template) -> TextCounts:
        progress, self.is_exact = self._request.progress, self._patient.is_exact
        texts = await self._request.compute(lambda: texts_to_count(document.conversation))
        earlier = progress.counts if progress.is_exact == self.is_exact else {}
        counts = {text: earlier[text] for text in texts if text in earlier}
        messages = document.conversation.messages if template.escapes_markup else ()
        escaped = {
            piece.text for each in messages for piece in each.pieces if piece.kind is Kind.ARGUMENTS
        }
        for number, text in enumerate([text for text in texts if text not in counts], 1):
            if (known := self._known.texts.get(self._key(self._patient, text))) is not None:
                counts[text] = known
            if number % _LOOKUPS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        new = [text for text in texts if text not in counts]
        can_hurry = sum(map(len, counts)) >= sum(map(len, texts)) * _MOSTLY_KNOWN
        try:
            tokenizer = self._hurried if can_hurry else self._patient
            counts |= await self._count_texts(tokenizer, new, escaped.__contains__)
            progress.counts, progress.is_exact = counts, self.is_exact
        except CallFailed:
            self.give_up()
            if not can_hurry:
                return await self._count_pieces(document, template)
            # A busy tokenizer must not move the cut, so only the new text is guessed at.
            counts |= await self._count_texts(self._estimate, new, escaped.__contains__)
        return counts

    async def _count_texts(
        self, tokenizer: Tokenizer, texts: Sequence[str], is_escaped: Callable[[str], bool]
    ) -> TextCounts:
        counts: TextCounts = {}
        for batch in _batches(texts):
            parts = [
                with_markup_escaped(part) if is_escaped(text) else part
                for text in batch
                for part in slices(text)
            ]
            found = iter(await _count(tokenizer, parts))
            self.has_counted |= tokenizer.is_exact and bool(parts)
            for text in batch:
                counts[text] = [next(found) for _ in slices(text)]
                self._known.texts[self._key(tokenizer, text)] = counts[text]
        return counts

    def _key(self, tokenizer: Tokenizer, *what: object) -> int:
        return hash((self._scope, tokenizer.is_exact, *what))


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
