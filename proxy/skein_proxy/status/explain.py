"""What the proxy would do with a request, without generating anything."""

import msgspec

from skein_proxy.apis import BY_PATH, CHAT, MESSAGES, RESPONSES
from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.prompt import Prompt
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.client import Credentials
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.http import errors
from skein_proxy.http.incoming import prompt_in
from skein_proxy.http.services import Services
from skein_proxy.trim.report import CannotFit, Fate
from skein_proxy.trim.size import UNLIMITED

_APIS = {api.name: api for api in BY_PATH.values() if isinstance(api, ConversationApi)}
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "image")


class _Block(msgspec.Struct):
    type: str = ""


class _Turn(msgspec.Struct):
    content: list[_Block] | str | None = None


async def explain(
    services: Services, body: bytes, api_name: str | None, credentials: Credentials
) -> Json:
    if api_name and api_name not in _APIS:
        raise errors.bad_request(f"api must be one of {', '.join(_APIS)}.")
    try:
        if (prompt := prompt_in(body)) is None:
            raise Unreadable
        api = _APIS[api_name] if api_name else _api_of(prompt)
        visit = Visit(services.catalogs.main, prompt.model, credentials)
        await visit.refresh()
        request = Request(api, Attempt(body, prompt), visit.backend.guard, services.slims_tools)
        document = await request.document()
        fitter = Fitter(request, visit, services.threads, services.counts)
        outcome = await _outcome(fitter, await _is_awake(visit))
    except (Unreadable, ValueError, RecursionError):
        raise errors.bad_request(
            "This is not a conversation that skein-proxy can read, so it would be forwarded as it "
            "is. Post the JSON body of a chat, messages or responses request."
        ) from None
    size, limit, limits = await fitter.size(), fitter.room.limit, visit.limits
    send = outcome if isinstance(outcome, Attempt) else fitter.original
    report, guard = send.report, request.guard
    answer: Json = {
        "api": api.name,
        "model": visit.model.id or visit.model.name,
        "outcome": "trimmed" if report else "forwarded",
        "ceiling": limits.ceiling and limits.ceiling.value,
        "tokens": {
            "before": report.before if report else size.tokens,
            "after": report.after if report else size.tokens,
            "limit": fitter.room.for_prompt if limits.window else None,
            "estimated": fitter.estimating or visit.has_guessed,
        },
        "guard": {
            "before": guard.as_tokens(size.guard_bytes) if guard else 0,
            "after": guard.as_tokens(request.guard_bytes(send)) if guard else 0,
            "limit": limits.values[1] if limit.guard_bytes < UNLIMITED else None,
        },
    }
    lines: list[Json] = [{"index": index, "fate": Fate.KEPT} for index in range(len(prompt.items))]
    if report and send.account:
        told = await request.compute(send.account)
        answer["totals"], lines = msgspec.to_builtins((told.totals, told.messages))
    answer["messages"] = [
        {**line, "role": message.get("role") or message.get("type")}
        for line, message in zip(lines, document.messages, strict=True)
    ]
    if isinstance(outcome, CannotFit):
        answer |= {
            "outcome": "cannot_fit",
            "error": errors.cannot_fit(outcome, size, limit, visit).error,
        }
    return answer


async def _outcome(fitter: Fitter, awake: bool) -> Attempt | CannotFit:
    fitter.estimating = not awake
    try:
        over = await fitter.needs_cut()
    except CallFailed:
        fitter.estimating = True
        over = await fitter.needs_cut()
    return await fitter.cut() if over else fitter.original


async def _is_awake(visit: Visit) -> bool:
    """Counting would load or wake a model that is not, and no prompt is about to."""
    target, failure = visit.model.target, visit.model.failure
    try:
        if target and not failure:
            return await visit.backend.is_awake(target, visit.catalog.caller(visit.credentials))
    except CallFailed as error:
        failure = error
    if failure and failure.status in KEY_REFUSED:
        raise errors.Failure(
            failure.status, "key_refused", f"The backend refused the key: {failure}."
        )
    return False


def _api_of(prompt: Prompt) -> ConversationApi:
    if not prompt.has_messages:
        return RESPONSES
    contents = [msgspec.json.decode(item, type=_Turn).content for item in prompt.items]
    blocks = (block.type for content in contents if isinstance(content, list) for block in content)
    return (
        MESSAGES
        if len(prompt.system) or any(kind in _ANTHROPIC_BLOCKS for kind in blocks)
        else CHAT
    )
