"""The attempts of one request: the first, and what follows each setback."""

from msgspec.structs import replace

from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.limits import TooManyValues
from skein_proxy.apis.mending.patient import Patient
from skein_proxy.apis.mending.shapes import Shape, shapes_of
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.protocol import (
    CannotLoad,
    Dropped,
    PoolFull,
    Refusal,
    TemplateError,
    Unsupported,
)
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.advice import advice
from skein_proxy.fit.audit import audit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.http import errors
from skein_proxy.http.ending import Ending, Endings
from skein_proxy.http.incoming import Generation
from skein_proxy.http.record import Record, Sight, Stage
from skein_proxy.http.reply import Reply
from skein_proxy.http.services import Services
from skein_proxy.trim.report import CannotFit, Obstacle

MOST_SENDS = 3

_SMALL_BODY = 512  # bytes, which fit any window that a server is run with


class Attempts:
    """Chooses what one request sends. If nothing can fit, it raises the client's `Failure`."""

    def __init__(self, services: Services, asked: Generation, visit: Visit, record: Record) -> None:
        self._services = services
        self._asked = asked
        self._visit = visit
        self._record = record
        self.fitter: Fitter | None = None  # stays None for a request that is never trimmed
        self._suspects: set[Shape] = set()  # blamed for a template's errors on this request
        cap = asked.original.prompt.output_cap
        self.endings = Endings(asked.route.api, visit, cap, record.client)

    async def first(self) -> Attempt:
        asked, visit, services = self._asked, self._visit, self._services
        api, original = asked.route.api, asked.original
        if asked.hands_off or not (isinstance(api, ConversationApi) and original.prompt.items):
            return original
        patient = Patient(api, original.body, original.prompt, services.memo, asked.has_surrogates)
        try:
            if visit.model.options or len(original.body) > _SMALL_BODY:
                await visit.wait_for_window()
            if services.mends_roles and visit.model.shapes.is_due and shapes_of(patient):
                await visit.probe_template()
            request = Request(patient, visit, not asked.route.model, services.slim_tools)
        except CallFailed as cause:
            raise errors.window_unknown(cause, visit) from None
        except TooManyValues:
            raise errors.too_many_values() from None
        self._record.enter(Stage.TRIMMING)
        self.fitter = Fitter(request, visit, services.threads, services.counts)
        return await self._chosen(self.fitter, await self.fitter.prepare())

    async def after(self, attempt: Attempt, reply: Reply) -> Attempt | None:
        """The next attempt, or None if the client should get this reply."""
        visit, record, fitter = self._visit, self._record, self.fitter
        may_retry = record.sends < MOST_SENDS
        setback = reply.error and visit.read_setback(reply.error)
        if setback:
            record.setbacks += (setback,)
            record.enter(Stage.TRIMMING)
        match setback:
            case Refusal():
                visit.saw_refusal(setback)
                return await self._after_refusal(fitter, attempt, setback) if fitter else None
            case CannotLoad() if may_retry and self._services.may_shrink and not record.shrunk:
                record.shrunk = await visit.shrink(setback)
                return attempt if record.shrunk else None
            case Unsupported(media) if may_retry and fitter:
                visit.model.refused_media.setdefault(fitter.request.api.name, set()).add(media)
                return await self._mended_anew(attempt)
            case TemplateError() if fitter and self._services.mends_roles:
                return await self._after_template_error(fitter, attempt, setback)
            case Dropped() if may_retry and record.setbacks.count(setback) == 1 and fitter:
                return attempt
            case PoolFull():
                visit.pool.saw_overflow()
                if not visit.limits.window:
                    await visit.refresh(woken=True)  # it was cold, and has not answered yet
                can_queue = visit.pool.is_shared and visit.limits.window
                return attempt if may_retry and can_queue and not self._asked.hands_off else None
        if reply.status >= 500:
            visit.model.schedule.arm()  # it may be loading anew, at another size
        if reply.ending and may_retry and fitter:
            return await self._after_whole_reply(fitter, attempt, reply.ending)
        return None

    def is_preamble(self, event: Json) -> bool:
        """Whether to hold an event back, since a refusal may yet follow it and start a retry."""
        return bool(self.fitter) and self._visit.server.backend.is_preamble(event)

    @property
    def must_go_alone(self) -> bool:
        """Whether this request, or the one that it repeats, has failed on a full pool."""
        if self.fitter and self._visit.pool.has_overflowed and self.fitter.thread.outgrew_pool:
            return True
        return any(isinstance(setback, PoolFull) for setback in self._record.setbacks)

    def outgrew_pool(self) -> None:
        """Note that the pool filled in mid-reply, so that the client's own retry runs alone."""
        self._visit.pool.saw_overflow()
        if self.fitter:
            self.fitter.thread.outgrew_pool = True

    def accepted(self, attempt: Attempt) -> None:
        """Note that the model has begun to answer this attempt, and the client will get that."""
        if self.fitter:
            self.fitter.accepted(attempt)

    async def answered(self, attempt: Attempt, ending: Ending) -> None:
        """Learn from the end of the reply: its counts, any cut by the server, and any cut-off."""
        visit, record, fitter = self._visit, self._record, self.fitter
        record.answered(ending.used)
        record.cut_off = ending.at_windows_end
        visit.saw_answer(ending.used.prompt or 0)
        visit.look_again()
        if fitter:
            record.report = await audit(fitter, visit, attempt, ending.used, record.report)
            # After a cut by the server, its usage is not the size of this prompt.
            tokens = None if record.report and record.report.by_server else ending.used.prompt
            if visit.pool.has_overflowed:
                fitter.thread.outgrew_pool = False
            if tokens and record.report and not record.report.is_trim:
                record.report = replace(record.report, before=tokens, after=tokens)
            await fitter.answered(attempt, tokens, ending.needed_more_room, ending.lost_thought)
            record.advice = tuple(advice(visit, fitter.request.api, attempt, tokens))
        if ending.doubts_window:
            visit.model.schedule.arm()

    async def _mended_anew(self, failed: Attempt) -> Attempt | None:
        retry = await self.first()
        return retry if retry.body != failed.body else None

    async def _after_template_error(
        self, fitter: Fitter, failed: Attempt, error: TemplateError
    ) -> Attempt | None:
        """Mend the shapes that may be to blame. If that does not help, they were not."""
        known = self._visit.model.shapes
        sent = Patient(fitter.request.api, failed.body, failed.prompt, self._services.memo)
        suspects = known.suspect(error, shapes_of(sent))
        self._suspects |= suspects
        if not suspects:
            known.acquit(self._suspects)
        elif self._record.sends < MOST_SENDS:
            return await self._mended_anew(failed)
        return None

    async def _after_refusal(
        self, fitter: Fitter, refused: Attempt, refusal: Refusal
    ) -> Attempt | None:
        try:
            await fitter.request.document()
        except Unreadable:
            return None
        sends_left = MOST_SENDS - self._record.sends
        if sends_left:
            outcome = await fitter.after_refusal(refusal, refused, is_last=sends_left == 1)
        else:
            await fitter.note_shortage(refusal, refused)
            outcome = CannotFit(Obstacle.REFUSED, await fitter.size())
        if isinstance(outcome, CannotFit) and sends_left and refusal.lacks_memory:
            self._visit.limits.undo_shortage()
            return None  # no trim helps, and the server's own words say what would
        return await self._chosen(fitter, outcome)

    async def _after_whole_reply(
        self, fitter: Fitter, attempt: Attempt, ending: Ending
    ) -> Attempt | None:
        """Return an attempt with more room, if an unstreamed reply ran out of it.

        None of that reply has reached the client, so it can be asked for again.
        """
        if not (ending.needed_more_room and ending.used.prompt):
            return None
        roomier = await fitter.after_cut_reply(attempt, ending.used.prompt, ending.lost_thought)
        return roomier and await self._chosen(fitter, roomier)

    async def _chosen(self, fitter: Fitter, outcome: Attempt | CannotFit) -> Attempt:
        """Record the attempt's report and return the attempt, or raise if nothing fits."""
        if isinstance(outcome, CannotFit):
            raise errors.cannot_fit(outcome, await fitter.size(), fitter.room.limit, self._visit)
        record, self.endings.cap = self._record, outcome.prompt.output_cap
        record.report, record.cut = outcome.report, outcome.cut
        record.sight = Sight(fitter.request.api, fitter.request.source, outcome)
        return outcome
