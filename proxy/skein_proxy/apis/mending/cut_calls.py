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

from skein_proxy.apis.base import ConversationApi, Json
from skein_proxy.apis.limits import TooManyValues, has_too_many_values
from skein_proxy.apis.mending.patient import Patient
from skein_proxy.apis.mending.surrogates import without_surrogates

CUT_OFF = (
    "[This call was cut off before its end, and shows only the arguments that were complete. "
    "Make it again, in smaller parts if it is long.]\n"
)

_BEFORE_NAME = re.compile(r"\s*[{,]\s*")
_BEFORE_VALUE = re.compile(r"\s*:\s*")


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


def repair_calls(patient: Patient) -> int:
    """Make the arguments of each call valid JSON, and return how many calls that changed.

    Raises `TooManyValues`, since arguments are JSON inside a string, which the check of the whole
    body does not count.
    """
    broken = patient.ask(_has_broken_call)
    if True not in broken:
        return 0
    items: list[Raw | Json] = list(patient.prompt.items)
    unanswered: set[str] = set()
    calls, is_recent, after_result = 0, False, False
    for index, item in _objects(patient.prompt.items, broken.index(True)):
        answers = str(item.get("tool_call_id", item.get("call_id")))
        is_result = item.get("role") == "tool" or "output" in item
        if is_result and answers in unanswered:
            unanswered.remove(answers)
            items[index] = _with_note(patient.api, item)
        is_models = item.get("role") == "assistant" or (not is_result and "role" not in item)
        if is_models and after_result:
            is_recent = False
        after_result = is_result or (after_result and not is_models)
        for call_id, function in _calls_in(item) if broken[index] else ():
            if _is_broken(function.get("arguments")):
                function["arguments"], was_cut_off = _repaired(function["arguments"])
                if was_cut_off:
                    unanswered.add(call_id)
                    is_recent = True
                items[index], calls = item, calls + 1
    patient.has_recent_cut_call = is_recent
    patient.rewrite(items)
    return calls


def _repaired(arguments: str) -> tuple[str, bool]:
    """Return valid arguments, and whether the call had been cut off.

    A whole call can hold half of a surrogate pair, and some clients write nothing at all for a call
    that takes no arguments.
    """
    text = without_surrogates(arguments.encode())[0].decode()
    if not _is_broken(text):
        return text, False
    return complete_arguments(text), bool(text.strip())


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


def _has_broken_call(api: ConversationApi, raw: Raw) -> bool:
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
