"""What the proxy would do with a request, without generating anything."""

import msgspec

from skein_proxy.apis import BY_PATH, CHAT, MESSAGES, RESPONSES
from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.prompt import Prompt, guard_count, peek
from skein_proxy.backend import contract
from skein_proxy.backend.client import Credentials
from skein_proxy.backend.lookups import LookUpFailed
from skein_proxy.backend.tokenizer import CountingFailed
from skein_proxy.backend.windows import Model
from skein_proxy.fit.cutter import Send
from skein_proxy.fit.fitting import Fitting
from skein_proxy.http import errors
from skein_proxy.services import Services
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
        if (prompt := peek(body)) is None:
            raise Unreadable
        api = _APIS[api_name] if api_name else _api_of(prompt)
        model = services.windows.model(prompt.model)
        fitting = Fitting(services.fitter, api, body, prompt, model, credentials, api.guarded)
        document = await fitting.sizer.document()
        outcome = await _outcome(fitting, await _is_awake(services, model, credentials))
    except (Unreadable, ValueError, RecursionError):
        raise errors.bad_request(
            "This is not a conversation that skein-proxy can read, so it would be forwarded as it is. "
            "Post the JSON body of a chat, messages or responses request."
        ) from None
    size, limit, limits = await fitting.size(), fitting.limit, model.limits
    send = outcome if isinstance(outcome, Send) else fitting.original
    fates, report = send.trim.fates if send.trim else {}, send.report
    answer: Json = {
        "api": api.name,
        "model": model.id or model.name,
        "outcome": "trimmed" if report else "forwarded",
        "ceiling": limits.ceiling and limits.ceiling.value,
        "tokens": {
            "before": report.before if report else size.tokens,
            "after": report.after if report else size.tokens,
            "limit": fitting.allowed_tokens if limits.window else None,
            "estimated": fitting.estimating,
        },
        "guard": {
            "before": size.guard_bytes // contract.GUARD_BYTES_PER_TOKEN,
            "after": guard_count(send.prompt or prompt) // contract.GUARD_BYTES_PER_TOKEN,
            "limit": limits.values[1] if limit.guard_bytes < UNLIMITED else None,
        },
        "messages": [
            {
                "index": index,
                "role": message.get("role") or message.get("type"),
                "fate": fates.get(index, Fate.KEPT),
            }
            for index, message in enumerate(document.messages)
        ],
    }
    if isinstance(outcome, CannotFit):
        answer |= {
            "outcome": "cannot_fit",
            "error": errors.cannot_fit(outcome, size, limit, limits).error,
        }
    return answer


async def _outcome(fitting: Fitting, awake: bool) -> Send | CannotFit:
    fitting.estimating = not awake
    try:
        over = await fitting.is_over()
    except CountingFailed:
        fitting.estimating = True
        over = await fitting.is_over()
    return await fitting.cut() if over else fitting.original


async def _is_awake(services: Services, model: Model, credentials: Credentials) -> bool:
    """Counting would load or wake a model that is not, and no prompt is about to."""
    await services.windows.refresh(model, credentials)
    try:
        return bool(
            model.target
            and not model.failure
            and await services.windows.ask(credentials).is_awake(model.target)
        )
    except LookUpFailed:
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
