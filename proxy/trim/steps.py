"""Splitting a conversation into the runs of messages that can be dropped whole."""

from collections.abc import Sequence
from itertools import pairwise

from proxy.trim.conversation import Message, Role


def split(messages: Sequence[Message]) -> list[range]:
    """Index ranges: the opening (perhaps empty), then each step.

    No range ends between a call and its result, or between a plain reply and the user turn that
    answers it. So without any one step, calls still pair up and roles that alternated still do.
    """
    starts: list[int] = []
    caller: dict[str, int] = {}
    unanswered_reply: int | None = None
    previous = Role.USER

    def join_to(index: int) -> None:
        while starts and starts[-1] > index:
            starts.pop()

    for index, message in enumerate(messages):
        if message.role is Role.SYSTEM:
            continue
        if message.role is Role.ASSISTANT:
            if previous is not Role.ASSISTANT:
                starts.append(index)
            if message.calls and message.joined:
                unanswered_reply = None
            elif not message.calls and not message.joined:
                unanswered_reply = index
        elif message.role is Role.USER and unanswered_reply is not None:
            join_to(unanswered_reply)
            unanswered_reply = None
        for call in message.answers:
            join_to(caller.get(call, index))
        for call in message.calls:
            caller[call] = index
        previous = message.role
    return [range(*bounds) for bounds in pairwise([0, *starts, len(messages)])]
