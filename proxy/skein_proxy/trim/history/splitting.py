"""Splitting a history into steps, and each step into turns."""

from collections import defaultdict, deque
from collections.abc import Sequence

from skein_proxy.calls.authors import author_of
from skein_proxy.calls.written import is_result
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind, Message, Role
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import Costs, Size
from skein_proxy.trim.text import GLANCE

_PATIENCE = 2  # further assistant turns that a step takes in while a call waits for its result


def split(messages: Sequence[Message], start: int = 0) -> list[range]:
    """The opening, then each assistant turn with the messages that answer it.

    A boundary depends only on the messages before it, so appending one never moves it.
    """
    starts, waiting, waited = [start], 0, 0
    previous = Role.ASSISTANT if start else Role.USER
    for index in range(start, len(messages)):
        message = messages[index]
        if message.role is Role.ASSISTANT and previous is not Role.ASSISTANT:
            if waiting > 0 and previous is Role.TOOL and waited < _PATIENCE:
                waited += 1
            else:
                starts.append(index)
                waiting = waited = 0
        waiting += len(message.calls) - max(len(message.answers), message.role is Role.TOOL)
        if message.role is not Role.SYSTEM or not waiting:
            previous = message.role
    return list(map(range, starts, [*starts[1:], len(messages)]))


def turns_of(
    messages: Sequence[Message], step: range, costs: Costs, room: Size, has_calls: bool
) -> list[Turn]:
    """The turns of one step. `has_calls` says that the conversation has made a real tool call."""
    acting = _acting(messages, step, has_calls)
    turns: list[Turn] = []
    work = None
    for index in step:
        message = messages[index]
        items, frame = _items(message, index, costs), costs.of_frame(message)
        if message.role is Role.SYSTEM:
            turns.append(Turn(Voice.NOTE, [index], items, frame))
        elif index in acting:
            if work is None:
                work = Turn(Voice.WORK, [], [], Size())
                turns.append(work)
            if message.role is Role.USER and message.answers:
                # One message holds both results and the user's words, which may part ways.
                words = [item for item in items if item.call is None]
                items = [item for item in items if item.call is not None]
                turns.append(
                    Turn(Voice.REQUEST, [index], words, frame, by_user=not message.is_moved)
                )
                frame = Size(0, frame.guard_bytes)
            elif message.role is Role.USER:
                work.by_user = True
                for item in items:
                    item.kind = Kind.RESULT if item.kind is Kind.TEXT else item.kind
            _extend(work, index, items, frame)
        elif message.role is Role.USER:
            turns.append(Turn(Voice.REQUEST, [index], items, frame, by_user=not message.is_moved))
        elif message.joined and turns:
            _extend(turns[-1], index, items, frame)
        else:
            turns.append(Turn(Voice.REPLY, [index], items, frame))
    if work:
        work.calls = _calls(work.items, messages)
        if len(work.calls) > 1 and _least_size(work, costs).share_of(room) > POLICY.crowded:
            at = turns.index(work)
            turns[at : at + 1] = _by_call(work, messages)
    return turns


def _least_size(work: Turn, costs: Costs) -> Size:
    """Return the size of a turn's calls, with a marker for each result."""
    marker = costs.of_marker(markers.FILE_MISSING)
    calls = (item.size for item in work.items if item.kind is Kind.NAME or work.is_call(item))
    results = (item.size.at_most(marker) for item in work.results)
    return sum((*calls, *results), work.frames)


def _by_call(work: Turn, messages: Sequence[Message]) -> list[Turn]:
    """Make a turn of each parallel call, so that some can be folded while others stay.

    The model's words go with the first. The turn stays whole if its results do not pair up.
    """
    groups: list[list[Item]] = []
    waiting: dict[str | None, deque[list[Item]]] = defaultdict(deque)
    answered: dict[object, list[Item]] = {}
    for item in work.items:
        if item.kind is Kind.NAME:
            groups.append([item])
            waiting[item.call].append(groups[-1])
        elif work.is_call(item):
            groups[-1].append(item)
        elif item.call is not None:
            if (key := _result_of(item, messages)) not in answered:
                if not waiting[item.call]:
                    return [work]
                answered[key] = waiting[item.call].popleft()
            answered[key].append(item)
    if any(waiting.values()):
        return [work]
    groups[0][:0] = [item for item in work.items if item.call is None]
    frames = work.frames * (1 / len(groups))
    turns = []
    for items in groups:
        own, calls = sorted({item.place[0] for item in items}), _calls(items, messages)
        turns.append(Turn(Voice.WORK, own, items, frames, calls, is_part=True))
    turns[-1].frames = work.frames - frames * (len(turns) - 1)
    # A message with nothing to count, such as one of an unknown type, goes with the first.
    turns[0].messages += sorted(set(work.messages) - {item.place[0] for item in work.items})
    return turns


def _acting(messages: Sequence[Message], step: range, has_calls: bool) -> set[int]:
    """The step's messages that make calls or answer them."""
    first = next((index for index in step if messages[index].calls), None)
    if first is not None:
        while first > step.start and messages[first].joined:
            first -= 1
        rest = ((index, messages[index]) for index in range(first, step.stop))
        return {
            index for index, message in rest if message.role is not Role.USER or message.answers
        }
    answer = next((index for index in step if messages[index].role is not Role.ASSISTANT), None)
    if answer is None or answer == step.start:
        return set()
    if messages[answer].role is Role.TOOL:
        while answer < step.stop and messages[answer].role is Role.TOOL:
            answer += 1
        return set(range(step.start, answer))
    if not has_calls and _is_output(messages[answer - 1], messages[answer]):
        return set(range(step.start, answer + 1))
    return set()


def _is_output(reply: Message, answer: Message) -> bool:
    """Whether a user message is really a result. In doubt, it is the user's own words."""
    if answer.role is not Role.USER or not (reply.pieces and answer.pieces):
        return False
    text = "\n".join(piece.text[:GLANCE] for piece in answer.pieces)
    return is_result(reply.pieces[-1].text, text)


def _items(message: Message, index: int, costs: Costs) -> list[Item]:
    items = []
    for number, piece in enumerate(message.pieces):
        size = costs.of_piece(piece, old=False)
        may_hide = piece.kind is Kind.REASONING or piece.kind is Kind.THINK
        old_size = costs.of_piece(piece, old=True) if may_hide else size
        counts = costs.counts[piece.text]
        place, is_error = (index, number), piece.path[:2] in message.errors
        item = Item(place, piece.kind, piece.text, counts, size, old_size, piece.call, is_error)
        if piece.kind is Kind.TEXT and message.role in (Role.USER, Role.SYSTEM):
            item.author = author_of(piece.text, message.role is Role.SYSTEM)
        items.append(item)
    return items


def _extend(turn: Turn, index: int, items: list[Item], frame: Size) -> None:
    turn.messages.append(index)
    turn.items += items
    turn.frames += frame


def _calls(items: Sequence[Item], messages: Sequence[Message]) -> list[Call]:
    """Link each result to the call with its id, and in order where ids repeat or are empty."""
    calls: list[Call] = []
    waiting: dict[str | None, deque[Call]] = defaultdict(deque)
    answered: dict[object, Call] = {}
    said = None
    for item in items:
        if item.kind is Kind.NAME:
            calls.append(Call(item.text, None))
            waiting[item.call].append(calls[-1])
        elif item.kind in (Kind.ARGUMENTS, Kind.INPUT) and calls:
            calls[-1].given = item
        elif item.kind is Kind.TEXT:
            said = item
        elif item.kind is Kind.RESULT or (item.call is not None and calls):
            calls = calls or [Call("", said)]
            if (result := _result_of(item, messages)) not in answered:
                answered[result] = waiting[item.call].popleft() if waiting[item.call] else calls[-1]
            if item.kind is Kind.RESULT:
                answered[result].results.append(item)
    return calls


def _result_of(item: Item, messages: Sequence[Message]) -> object:
    """Return what the pieces of one result have in common. A message may hold several results."""
    index, number = item.place
    message = messages[index]
    return index, message.pieces[number].path[:2] if len(message.answers) > 1 else None
