"""A request whose prompt may be trimmed, and the bodies that are sent for it."""

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, TypeVar

from msgspec import Struct

from skein_proxy.apis.base import Unreadable
from skein_proxy.apis.document import Document
from skein_proxy.apis.mending.patient import Patient
from skein_proxy.apis.mending.table import Refused, mend
from skein_proxy.apis.prompt import Prompt, guard_count
from skein_proxy.apis.tool_list import ToolList
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.judge import TEMPLATE_ALLOWANCE, Bounds, Outline
from skein_proxy.fit.thread import Progress
from skein_proxy.trim.conversation import Conversation
from skein_proxy.trim.render.shown import Trim
from skein_proxy.trim.report import Report
from skein_proxy.trim.size import Costs

T = TypeVar("T")
# Whether the opening is shortened: never, from a conversation's first trim, or from its start.
Slimming = bool | Literal["always"]

# Work on a body with more bytes or JSON objects than this would stall other clients' streams.
_OFF_LOOP_BYTES = 512 * 1024
_OFF_LOOP_OBJECTS = 1500


class Attempt(Struct, gc=False):
    """A body for the backend: the client's own, or a trim of it."""

    body: bytes
    prompt: Prompt
    trim: Trim | None = None
    report: Report | None = None  # None if nothing was removed
    images: int = 0  # the attachments that are left in a trim
    is_exact: bool = True  # the trim was planned with exact counts
    # Tokens saved by slimming tools that could never fit whole. They are left out of the restated
    # usage, since compacting cannot remove them and the agent would compact for ever.
    beyond_compacting: int = 0
    costs: Costs | None = None  # the counts that the trim was planned with
    conversation: Conversation | None = None  # that it was planned for, with its lists shortened
    tools: ToolList | None = None  # as a trim sends them
    cut: int | None = None  # a hash, equal for a conversation's trims that were cut alike


class Request:
    """The client's request, mended where the server would fail it. Raises `TooManyValues`.

    `guarded` is False for a request that bypasses the backend's guard.
    """

    def __init__(
        self, patient: Patient, visit: Visit, guarded: bool = True, slim_tools: Slimming = True
    ) -> None:
        self.api = api = patient.api
        self.slim_tools = slim_tools
        refused = Refused(visit.refused_media(api.name), visit.model.shapes.refused)
        self.mends = mend(patient, refused)
        self.has_recent_cut_call = patient.has_recent_cut_call
        self.original = Attempt(patient.body, patient.prompt)
        # The messages that a trim's indexes refer to, each still in its author's role.
        self.source = Attempt(*patient.before_roles) if patient.before_roles else self.original
        self._shapes, self._tagged = refused.shapes, patient.tagged
        guard = visit.backend.guard if guarded else None
        self.guard = guard if guard and api.name in guard.apis else None
        self._most_tokens = visit.server.backend.estimate.most_tokens
        self._allowance = TEMPLATE_ALLOWANCE + visit.model.traits.preamble_bytes
        self.bounds = self.bounds_of(self.original)
        self._document: Document | None = None

    @cached_property
    def progress(self) -> Progress:
        """Work that can be reused. The fitter replaces it with what the conversation has kept."""
        return Progress()

    @cached_property
    def outline(self) -> Outline:
        return self.outline_of(self.original)

    def outline_of(self, attempt: Attempt) -> Outline:
        return Outline.of(attempt.prompt, self._most_tokens)

    def bounds_of(self, attempt: Attempt) -> Bounds:
        """Return bounds on an attempt's tokens, from its length in bytes and without counting."""
        return Bounds(0, self._most_tokens(attempt.body) + self._allowance)

    async def document(self) -> Document:
        """The body, parsed when it is first needed. Raises `Unreadable`."""
        if self._document is None:
            source, earlier = self.source, self.progress.reading
            read = partial(Document, self.api, source.body, source.prompt, self.guard, earlier)
            self._document = await self.compute(partial(read, self._shapes, self._tagged))
            self.progress.reading = self._document.reading
        return self._document

    def release_document(self) -> None:
        if self._document is not None:
            self._document, self.progress = None, Progress()

    def guard_bytes(self, attempt: Attempt) -> int:
        return guard_count(attempt.prompt, self.guard) if self.guard else 0

    async def compute(self, work: Callable[[], T]) -> T:
        """Do work that grows with the body, in a thread if the body is large."""
        try:
            return await asyncio.to_thread(work) if self._is_large else work()
        except RecursionError:
            raise Unreadable from None

    @cached_property
    def _is_large(self) -> bool:
        body = self.original.body
        return len(body) > _OFF_LOOP_BYTES or body.count(b"{") > _OFF_LOOP_OBJECTS
