"""Mending tool calls whose arguments were cut off.

A reply that runs out of tokens can end inside a call. Agents keep that call in their history, and a
server that parses the arguments then fails on every later turn. So the call goes out with only the
arguments that were complete, and its result tells the model so.
"""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json
from skein_proxy.apis.limits import TooManyValues, has_too_many_values
from skein_proxy.apis.prompt import Prompt, with_fields

CUT_OFF = (
    "[This call was cut off before its end, and shows only the arguments that were complete. "
    "Make it again, in smaller parts if it is long.]\n"
)

_MOST_REMEMBERED = 1 << 15  # messages
_BEFORE_NAME = re.compile(r"\s*[{,]\s*")
_BEFORE_VALUE = re.compile(r"\s*:\s*")


class Repair(Struct, frozen=True):
    body: bytes
    calls: int
    is_recent: bool  # the model has not replied since the last repaired call


class _Function(Struct, gc=False):
    arguments: object = None


class _Call(Struct, gc=False):
    function: _Function | None = None


class _Item(_Function, gc=False):
    """A chat message, which has its calls inside, or a responses item, which may be one."""

    tool_calls: list[_Call] | None = None


_item = msgspec.json.Decoder(_Item)
_any_json = msgspec.json.Decoder(Raw)
_leading_value = json.JSONDecoder(strict=False).raw_decode


def repair(api: ConversationApi, body: bytes, prompt: Prompt, sound: set[int]) -> Repair | None:
    """Return the body with its cut-off tool calls repaired, or None if it has none.

    Messages that need no change keep their bytes. `sound` holds the hashes of messages with no
    broken call, so that a turn checks only its new ones. Raises `TooManyValues`, since arguments
    are JSON inside a string, which the check of the whole body does not count.
    """
    first = _first_broken(prompt.items, sound)
    if first is None:
        return None
    items: list[Raw | Json] = list(prompt.items)
    unanswered: set[str] = set()
    calls, is_recent, after_result = 0, False, False
    for index, item in _objects(prompt.items, first):
        answers = str(item.get("tool_call_id", item.get("call_id")))
        is_result = item.get("role") == "tool" or "output" in item
        if is_result and answers in unanswered:
            unanswered.remove(answers)
            items[index] = _with_note(api, item)
        is_models = item.get("role") == "assistant" or (not is_result and "role" not in item)
        if is_models and after_result:
            is_recent = False
        after_result = is_result or (after_result and not is_models)
        for call_id, function in _calls_in(item):
            if _is_broken(function.get("arguments")):
                # Some clients write nothing at all for a call that takes no arguments.
                if function["arguments"].strip():
                    unanswered.add(call_id)
                    is_recent = True
                function["arguments"] = complete_arguments(function["arguments"])
                items[index] = item
                calls += 1
    return Repair(with_fields(body, {api.messages_field: items}), calls, is_recent)


def complete_arguments(text: str) -> str:
    """The members at the start of a broken JSON object that are whole, as an object."""
    members, at = {}, 0
    while gap := _BEFORE_NAME.match(text, at):
        try:
            name, at = _leading_value(text, gap.end())
            colon = _BEFORE_VALUE.match(text, at)
            if not (colon and isinstance(name, str)):
                break
            value, at = _leading_value(text, colon.end())
            encoded = msgspec.json.encode({name: value})  # raises on a lone surrogate
        except (ValueError, RecursionError):
            break
        is_number = type(value) in (int, float)  # a number at the end may have lost digits
        if not is_number or text[at : at + 1] not in ".eE":
            members[name] = encoded[1:-1].decode()
    return "{" + ",".join(members.values()) + "}"


def _first_broken(items: Sequence[Raw], sound: set[int]) -> int | None:
    if len(sound) > _MOST_REMEMBERED:
        sound.clear()
    for index, key in enumerate(map(digest, items)):
        if key not in sound:
            if _has_broken_call(items[index]):
                return index
            sound.add(key)
    return None


def _has_broken_call(raw: Raw) -> bool:
    try:
        item = _item.decode(raw)
    except (ValueError, RecursionError):
        return False
    if item.tool_calls:
        return any(
            call.function and _is_broken(call.function.arguments) for call in item.tool_calls
        )
    return _is_broken(item.arguments)


def _is_broken(arguments: object) -> bool:
    if not isinstance(arguments, str):
        return False
    text = arguments.encode()
    if has_too_many_values(text):
        raise TooManyValues
    try:
        return not _any_json.decode(text)
    except ValueError:
        return True
    except RecursionError:
        return False


def _objects(items: Sequence[Raw], first: int) -> Iterator[tuple[int, Json]]:
    for index in range(first, len(items)):
        try:
            yield index, msgspec.json.decode(items[index], type=Json)
        except (ValueError, RecursionError):
            continue


def _calls_in(item: Json) -> Iterator[tuple[str, Json]]:
    """Each call's id, and the object that holds its arguments."""
    yield str(item.get("call_id")), item
    calls = item.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            yield str(call.get("id")), call["function"]


def _with_note(api: ConversationApi, result: Json) -> Json:
    field = "output" if "output" in result else "content"
    content = result.get(field)
    if isinstance(content, list):
        return {**result, field: [{"type": api.text_type, "text": CUT_OFF}, *content]}
    return {**result, field: CUT_OFF + (content if isinstance(content, str) else "")}
