"""Noticing that a server has cut a prompt all the same, from the usage in its reply.

That happens when its window has shrunk since we last looked, or is not what it reports, and when a
reply runs on past the window's end. A reply whose usage is as expected costs no call.
"""

from msgspec.structs import replace

from skein_proxy.apis.base import Unreadable, texts_in
from skein_proxy.apis.document import Document
from skein_proxy.apis.usage import Usage
from skein_proxy.backends.estimate import at_least
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.judge import NOISE
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.trim.report import Report

_SPARSE = 5  # with more bytes than this for each token read, the text is checked for a cut
_SMALLEST_CUT = 512  # no server cuts a prompt of fewer tokens


async def audit(
    fitter: Fitter, visit: Visit, attempt: Attempt, used: Usage, report: Report | None
) -> Report | None:
    """The attempt's report, with any cut by the server added to it."""
    sizes = await _sent_and_kept(fitter, visit, attempt, used) if visit.overflow.is_silent else None
    if sizes is None:
        return report
    sent, kept = sizes
    return replace(report or Report(sent, sent), after=kept, by_server=sent - kept)


async def _sent_and_kept(
    fitter: Fitter, visit: Visit, attempt: Attempt, used: Usage
) -> tuple[int, int] | None:
    read, window = used.prompt, visit.limits.values[0]
    if not (read and window):
        return None
    total = read + (used.reply or 1)
    try:
        too_few = await _is_too_few(read, fitter.request, attempt)
        has_fallen = (
            not attempt.trim
            and fitter.is_remembered(attempt)
            and read + NOISE < fitter.bounds.least
        )
        if not (too_few or has_fallen or total > window):
            return None
        await visit.refresh(woken=True)
        sent = attempt.report.after if attempt.report else await fitter.count_original()
    except Unreadable:
        return (read + 1, read) if read >= window else None
    known, window = window, visit.limits.values[0] or window
    # Our count errs on the high side, so being over the window proves nothing by itself.
    if read < sent and (too_few or read >= window or window < min(sent, known)):
        return sent, read
    # To write past the window's end, a server forgets at least as many tokens as it adds.
    return (read, max(read - (total - window), 0)) if total > window else None


async def _is_too_few(read: int, request: Request, sent: Attempt) -> bool:
    """Return True if `read` is fewer tokens than any tokenizer could make of the prompt.

    Tools and assistant messages are not counted, since a chat template may hide them.
    """

    def fewest_tokens() -> int:
        document = Document(request.api, sent.body, sent.prompt, None)
        messages = document.as_chat(document.messages)["messages"]
        shown = (message for message in messages if message.get("role") != "assistant")
        return sum(at_least(text) for message in shown for text in texts_in(message))

    least = max(read, _SMALLEST_CUT)
    return len(sent.body) >= least * _SPARSE and await request.compute(fewest_tokens) > least
