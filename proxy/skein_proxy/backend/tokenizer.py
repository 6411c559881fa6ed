"""Counting with the backend's own tokenizer and chat template. Each text is sent once."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from skein_proxy.backend import contract
from skein_proxy.backend.client import Backend, Credentials, Unreachable
from skein_proxy.backend.counts import CountCache, Counts
from skein_proxy.backend.reports import Rendered
from skein_proxy.backend.windows import Model
from skein_proxy.trim.size import slices

# /tokenize takes a list that mixes texts with token ids, and hands the ids back unchecked. An id that
# no vocabulary has thus keeps many texts apart in one call.
_SEPARATOR = -1
_BATCH_CHARACTERS = 128 * 1024
_LOOKUPS_BETWEEN_YIELDS = 1000

# A lone line break between two visible characters ends a token in the common tokenizers, so a rendered
# prompt that is cut there adds up exactly.
_SEAM = re.compile(r"\S\n(?=[^\s/])")
_RUN_CHARACTERS = 2048


class CountingFailed(Exception):
    """The tokenizer is absent, busy or slow. Not a reason to fail a request."""

    def __init__(self, status: int | None = None) -> None:
        self.status = status


class Tokenizer:
    """For one request, which is about to load the model anyway: these routes wake it."""

    def __init__(
        self,
        backend: Backend,
        model: Model,
        credentials: Credentials,
        cache: CountCache,
        seconds: float,
    ) -> None:
        self._backend = backend
        self._model = model
        self._epoch = model.epoch
        self._credentials = credentials
        self._cache = cache
        self._seconds = seconds  # for each call

    async def recall(self, texts: Sequence[str]) -> tuple[dict[str, Counts], list[str]]:
        """The counts that are already known, and the texts that have none."""
        counts: dict[str, Counts] = {}
        new = []
        for number, text in enumerate(texts, 1):
            if (known := self._cache.get(hash((self._epoch, text))) if text else ()) is None:
                new.append(text)
            else:
                counts[text] = known
            if number % _LOOKUPS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return counts, new

    async def count(self, texts: Sequence[str]) -> dict[str, Counts]:
        """The tokens in each slice of each text."""
        counts: dict[str, Counts] = {}
        for batch in _batches(texts):
            found = iter(await self.count_each([part for text in batch for part in slices(text)]))
            for text in batch:
                counts[text] = [next(found) for _ in slices(text)]
                self._cache.put(hash((self._epoch, text)), counts[text])
        return counts

    async def count_prompt(self, chat: Mapping[str, Any]) -> int:
        """The server's own count for a chat request. Of a growing prompt, only the end is tokenized."""
        runs = list(_runs(await self.render(chat)))
        keys = [hash((self._epoch, run, number == 0)) for number, run in enumerate(runs)]
        known = [self._cache.get(key) for key in keys]
        missing = [number for number, counts in enumerate(known) if counts is None]
        found = await self.count_each([runs[number] for number in missing], start=0 in missing)
        for number, count in zip(missing, found, strict=True):
            self._cache.put(keys[number], (count,))
        return sum(found) + sum(counts[0] for counts in known if counts)

    async def render(self, chat: Mapping[str, Any]) -> str:
        try:
            return Rendered.model_validate_json(
                await self._post(contract.APPLY_TEMPLATE, chat)
            ).prompt
        except ValidationError:
            raise CountingFailed from None

    async def count_each(self, texts: Sequence[str], start: bool = False) -> list[int]:
        """`start` says that the first text starts a prompt, and so gets the model's opening token."""
        counts: list[int] = []
        for batch in _batches(texts):
            content: list[str | int] = [item for text in batch for item in (text, _SEPARATOR)]
            body = await self._post(
                contract.TOKENIZE, contract.tokenize_request(content, start and not counts)
            )
            # Counting commas spares us a Python int for every token.
            *groups, _ = body.partition(b"[")[2].split(b"%d" % _SEPARATOR)
            if len(groups) != len(batch):
                raise CountingFailed
            counts += [group.count(b",") - (number > 0) for number, group in enumerate(groups)]
        return counts

    async def _post(self, path: str, body: Mapping[str, Any]) -> bytes:
        target = self._model.target
        if target and target.product in contract.FRONT_ENDS:
            if not target.id:
                raise CountingFailed
            path = contract.upstream_path(target.id, path)
        try:
            async with asyncio.timeout(self._seconds):
                status, answer = await self._backend.call(
                    "POST",
                    path,
                    self._credentials,
                    {**body, "model": self._model.id or self._model.name},
                )
        except (TimeoutError, Unreachable, RecursionError):
            raise CountingFailed from None
        if status != 200:
            raise CountingFailed(status)
        return answer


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
