"""Measuring what a model's chat template adds, by rendering four tiny conversations."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.chat_template import CALL_ID, RAISED
from skein_proxy.backends.estimate import with_markup_escaped
from skein_proxy.backends.protocol import Tokenizer
from skein_proxy.trim.size import Template

_WORD = "a"
_THOUGHT = "Pondering"
_ARGUMENTS = '{"path": "<"}'
_ESCAPED = with_markup_escaped("<")

_USER = {"role": "user", "content": _WORD}
_TURN = [{"role": "assistant", "content": _WORD, "reasoning_content": _THOUGHT}, _USER]
_THINKING_TURN = [{"role": "assistant", "content": f"<think>{_THOUGHT}</think>{_WORD}"}, _USER]
_CALL = {"id": CALL_ID, "type": "function", "function": {"name": _WORD, "arguments": _ARGUMENTS}}
_TOOL_STEP = [
    {"role": "assistant", "content": "", "reasoning_content": _THOUGHT, "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": CALL_ID, "content": _WORD},
]


async def measure_template(
    tokenizer: Tokenizer, options: Mapping[str, Any], has_system: bool, like: Template | None
) -> Template:
    """Return the tokens that the chat template adds to a prompt and to each kind of message.

    `options` are the request's tools and whatever else the template sees, in chat form. If `like`
    is given, it was measured with other tools, and only its base is measured again.
    """
    opening = [{"role": "system", "content": _WORD}, _USER] if has_system else [_USER]
    plain = await tokenizer.render({**options, "messages": opening})
    if like:
        base, word = await tokenizer.count([plain, _WORD])
        return replace(like, base=base + 1 - len(opening) * (like.user + word))
    with_turn = await tokenizer.render({**options, "messages": [*opening, *_TURN]})
    with_think = await tokenizer.render({**options, "messages": [*opening, *_THINKING_TURN]})
    try:
        with_call = await tokenizer.render({**options, "messages": [*opening, *_TOOL_STEP]})
    except CallFailed as error:
        if error.status not in RAISED:
            raise
        with_call = plain  # this template raises on tool calls
    base, turn, step, word, thought, arguments = await tokenizer.count(
        [plain, with_turn, with_call, _WORD, _THOUGHT, _ARGUMENTS]
    )
    shows_old, shows, shows_think = (
        text.count(_THOUGHT) > plain.count(_THOUGHT) for text in (with_turn, with_call, with_think)
    )
    frames = max(turn - base - 2 * word - thought * shows_old, 0)
    user, assistant = frames // 2, frames - frames // 2
    return Template(
        base=base + 1 - len(opening) * (user + word),  # one more for the model's opening token
        user=user,
        assistant=assistant,
        call=max(step - base - assistant - 2 * word - arguments - thought * shows, 0),
        escapes_markup=with_call.count(_ESCAPED) > plain.count(_ESCAPED),
        shows_reasoning=shows,
        shows_old_reasoning=shows_old,
        shows_old_think=shows_think,
    )
