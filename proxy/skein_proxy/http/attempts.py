"""The attempts of one request: the first, and what follows each setback."""

from msgspec.structs import replace

from skein_proxy.apis.base import ConversationApi, Unreadable
from skein_proxy.apis.limits import TooManyValues
from skein_proxy.apis.media import without_media
from skein_proxy.apis.prompt import peek, read_prompt, with_messages
from skein_proxy.apis.repair import repair
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.protocol import CannotLoad, PoolFull, Refusal, Unsupported
from skein_proxy.backends.readiness import wait_for_window
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.advice import advice
from skein_proxy.fit.audit import audit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.http import errors
from skein_proxy.http.ending import Ending, Endings
from skein_proxy.http.incoming import Generation
from skein_proxy.http.record import Record, Sight
from skein_proxy.http.reply import Reply
from skein_proxy.http.services import Services
from skein_proxy.trim.report import CannotFit, Obstacle, Report

MOST_SENDS = 3


class Attempts:
    """Where no attempt can fit, a method raises the `Failure` that the client is to get."""

    def __init__(self, services: Services, asked: Generation, visit: Visit, record: Record) -> None:
        self._services = services
        self._asked = asked
        self._visit = visit
        self._record = record
        self._repaired = 0  # calls in the history that had been cut off
        self._unsupported = 0  # images and sounds that the model cannot take
        self.fitter: Fitter | None = None  # stays None for a request that is never trimmed
        cap = asked.original.prompt.output_cap
        self.endings = Endings(asked.route.api, visit, cap, record.client)

    async def first(self) -> Attempt:
        asked, visit, services = self._asked, self._visit, self._services
        api, original = asked.route.api, asked.legible
        if asked.hands_off or not (isinstance(api, ConversationApi) and original.prompt.items):
            return asked.original
        try:
            await wait_for_window(visit, original.body)
        except CallFailed as cause:
            raise errors.window_unknown(cause, visit) from None
        if original is not asked.original and not visit.cuts_silently:
            return asked.original  # the server can say what it makes of it
        try:
            mended = repair(api, original.body, original.prompt, services.sound_messages)
        except TooManyValues:
            raise errors.too_many_values() from None
        if mended and (prompt := peek(mended.body)):
            original, self._repaired = Attempt(mended.body, prompt), mended.calls
        if refused := visit.refused_media(api.name):
            items, self._unsupported = without_media(
                api, original.prompt, refused, services.sound_messages
            )
            if self._unsupported:
                body = with_messages(original.body, api.messages_field, items)
                original = Attempt(body, read_prompt(body))
        guard = None if asked.route.model else visit.backend.guard
        request = Request(api, original, guard, services.slims_tools)
        self.fitter = fitter = Fitter(request, visit, services.threads, services.counts)
        if mended and mended.is_recent:
            fitter.room.owe(True)
        return await self._chosen(fitter, await fitter.prepare())

    async def after(self, attempt: Attempt, reply: Reply) -> Attempt | None:
        """The next attempt, or None if the client should get this reply."""
        visit, record, fitter = self._visit, self._record, self.fitter
        may_retry = record.sends < MOST_SENDS
        setback = reply.error and visit.backend.read_setback(reply.error)
        if setback:
            record.setbacks += (setback,)
        match setback:
            case Refusal():
                visit.saw_refusal(setback)
                return await self._after_refusal(fitter, attempt, setback) if fitter else None
            case CannotLoad() if may_retry and self._services.may_shrink and not record.shrunk:
                record.shrunk = await visit.shrink(setback)
                return attempt if record.shrunk else None
            case Unsupported(media) if may_retry and fitter:
                visit.model.refused_media.setdefault(fitter.request.api.name, set()).add(media)
                retry = await self.first()
                return retry if retry.body != attempt.body else None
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

    @property
    def must_go_alone(self) -> bool:
        return any(isinstance(setback, PoolFull) for setback in self._record.setbacks)

    def accepted(self, attempt: Attempt) -> None:
        """The model has begun to answer it, and the client will get that answer."""
        fitter = self.fitter
        if fitter is None:
            return
        if attempt.report and attempt.account:
            original = fitter.original
            bodies = (original.body, attempt.body) if self._services.inspects else None
            sizes = len(original.prompt.items), len(original.body)
            self._record.sight = Sight(fitter.request.api, attempt.account, *sizes, bodies)
            self._record.reply_room = max(fitter.room.for_reply, self._visit.limits.reserve)
        fitter.accepted(attempt)

    async def answered(self, attempt: Attempt, ending: Ending) -> None:
        """Learn from the end of that answer."""
        visit, record, fitter = self._visit, self._record, self.fitter
        record.tokens, record.cut_off = ending.used.prompt, ending.at_windows_end
        visit.look_again()
        if fitter:
            record.report = await audit(fitter, visit, attempt, ending.used, record.report)
            # After a cut by the server, its usage is not the size of this prompt.
            tokens = None if record.report and record.report.by_server else ending.used.prompt
            fitter.answered(attempt, tokens, ending.needed_more_room)
            record.advice = tuple(advice(visit, fitter.request.api, attempt, tokens))
        if ending.doubts_window:
            visit.model.schedule.arm()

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
            outcome = CannotFit(Obstacle.REFUSED, await fitter.size())
        return await self._chosen(fitter, outcome)

    async def _after_whole_reply(
        self, fitter: Fitter, attempt: Attempt, ending: Ending
    ) -> Attempt | None:
        """None of it has reached the client, so one that ran out of room can be asked for again."""
        if not (ending.needed_more_room and ending.used.prompt):
            return None
        roomier = await fitter.after_cut_reply(attempt, ending.used.prompt)
        return roomier and await self._chosen(fitter, roomier)

    async def _chosen(self, fitter: Fitter, outcome: Attempt | CannotFit) -> Attempt:
        """Put the attempt's report on record. Mended calls are reported with or without a trim."""
        if isinstance(outcome, CannotFit):
            raise errors.cannot_fit(outcome, await fitter.size(), fitter.room.limit, self._visit)
        report = outcome.report
        if self._repaired or self._unsupported:
            tokens = await fitter.count(outcome) or fitter.most_tokens(outcome)
            report = replace(
                report or Report(tokens, tokens),
                repaired=self._repaired,
                unsupported=self._unsupported,
            )
        self._record.report = report
        return outcome
