"""What the proxy would do with a request, without generating anything."""

import hashlib
from dataclasses import replace
from functools import partial

import msgspec
from aiohttp import web

from skein_proxy.apis import BY_PATH, CHAT, MESSAGES, OLLAMA, RESPONSES
from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.prompt import Prompt
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Attempt
from skein_proxy.http import errors
from skein_proxy.http.attempts import Attempts
from skein_proxy.http.errors import Failure
from skein_proxy.http.incoming import Generation, Route
from skein_proxy.http.record import Record
from skein_proxy.http.services import Services
from skein_proxy.status.account import account
from skein_proxy.trim.report import Fate
from skein_proxy.trim.size import UNLIMITED, Size

_APIS = {api.name: api for api in BY_PATH.values() if isinstance(api, ConversationApi)}
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "image")


class _Block(msgspec.Struct):
    type: str = ""


class _Turn(msgspec.Struct):
    content: list[_Block] | str | None = None
    images: object = None
    thinking: object = None
    tool_name: object = None

    @property
    def is_native(self) -> bool:
        return bool(self.images or self.thinking or self.tool_name)


async def explain(services: Services, request: web.BaseRequest, body: bytes) -> Json:
    """Run a request as far as its first send, and return an account of what would be sent."""
    api_name = request.query.get("api")
    if api_name and api_name not in _APIS:
        raise errors.bad_request(f"api must be one of {', '.join(_APIS)}.")
    try:
        asked = Generation.of(request, Route(CHAT), request.path, body)
        api = _APIS[api_name] if api_name else _api_of(asked.original.prompt)
        asked = replace(asked, route=Route(api), hands_off=False)
        visit = await asked.visit(services.catalogs.main)
        await visit.refresh()
        visit.is_trial, visit.may_wake = True, await _is_awake(visit)
        if not visit.may_wake:
            await visit.foresee_window()
        fitter, outcome = await _first_attempt(services, asked, visit)
        # A server that does not count would be sent the prompt, and its refusal would start a trim.
        if fitter.is_estimate and visit.may_wake and not visit.overflow.is_silent:
            visit.may_wake = False
            fitter, outcome = await _first_attempt(services, asked, visit)
        return await _told(fitter, visit, outcome)
    except (Unreadable, ValueError, RecursionError):
        raise errors.bad_request(
            "This is not a conversation that skein-proxy can read, so it would be forwarded as it "
            f"is. Post the JSON body of a request to one of these APIs: {', '.join(_APIS)}."
        ) from None


async def _first_attempt(
    services: Services, asked: Generation, visit: Visit
) -> tuple[Fitter, Attempt | Failure]:
    attempts = Attempts(services, asked, visit, Record("", "POST", asked.target))
    try:
        outcome: Attempt | Failure = await attempts.first()
    except Failure as failure:
        outcome = failure
    if attempts.fitter is None:
        raise outcome if isinstance(outcome, Failure) else Unreadable
    return attempts.fitter, outcome


async def _told(fitter: Fitter, visit: Visit, outcome: Attempt | Failure) -> Json:
    request, limits, limit = fitter.request, visit.limits, fitter.room.limit
    document, size = await request.document(), await fitter.size()
    # A prompt that no trim helps is sent all the same, in case the server takes it.
    if fitter.obstacle and not size.within(
        Size((limits.usable or UNLIMITED) - 1, limit.guard_bytes)
    ):
        outcome = errors.cannot_fit(fitter.obstacle, size, limit, visit)
    send = outcome if isinstance(outcome, Attempt) else fitter.original
    report, guard = send.report, request.guard
    answer: Json = {
        "api": request.api.name,
        "model": visit.model.id or visit.model.name,
        "outcome": _name_of(send, visit),
        "ceiling": limits.ceiling and limits.ceiling.value,
        "tokens": {
            "before": report.before if report else size.tokens,
            "after": report.after if report else size.tokens,
            "limit": fitter.room.for_prompt if limits.usable else None,
            "estimated": fitter.is_estimate or not send.is_exact,
        },
        "guard": {
            "before": guard.as_tokens(size.guard_bytes) if guard else 0,
            "after": guard.as_tokens(request.guard_bytes(send)) if guard else 0,
            "limit": limits.values[1] if limit.guard_bytes < UNLIMITED else None,
        },
    }
    if isinstance(outcome, Failure):
        answer |= {"outcome": "cannot_fit", "error": outcome.error}
    else:
        answer |= {"report": report, "sha256": hashlib.sha256(send.body).hexdigest()}
    lines: list[Json] = [{"index": n, "fate": Fate.KEPT} for n in range(len(document.messages))]
    if send.trim and send.costs:
        told = await request.compute(partial(account, document.conversation, send.costs, send.trim))
        answer["totals"], lines = msgspec.to_builtins((told.totals, told.messages))
    answer["messages"] = [
        {**line, "role": message.get("role") or message.get("type")}
        for line, message in zip(lines, document.messages, strict=True)
    ]
    return answer


def _name_of(send: Attempt, visit: Visit) -> str:
    if send.report and send.report.is_trim:
        return "trimmed"
    target = visit.model.target
    if target and target.id and not (target.running or visit.limits.window):
        return "unknown"  # the window shows only once a request has loaded the model
    return "mended" if send.report else "forwarded"


async def _is_awake(visit: Visit) -> bool:
    """Return True if the model can count tokens without being loaded or woken.

    No request is about to use the model, so `explain` must not wake it.
    """
    target, failure = visit.model.target, visit.model.failure
    try:
        if target and not failure:
            # A model that runs at another client's size would be loaded anew.
            if target.may_be_anothers and target.window != visit.limits.values[0]:
                return False
            ask = visit.catalog.caller(visit.credentials)
            return await visit.backend.is_awake(target, ask)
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
    turns = [msgspec.json.decode(item, type=_Turn) for item in prompt.items]
    if prompt.options or any(turn.is_native for turn in turns):
        return OLLAMA
    contents = [turn.content for turn in turns]
    blocks = (block.type for content in contents if isinstance(content, list) for block in content)
    return (
        MESSAGES
        if len(prompt.system) or any(kind in _ANTHROPIC_BLOCKS for kind in blocks)
        else CHAT
    )
