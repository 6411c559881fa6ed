"""Splitting a conversation into the runs of messages that can be dropped whole."""

from bisect import bisect_right
from collections.abc import Sequence

from skein_proxy.trim.conversation import Message, Role


def split(messages: Sequence[Message]) -> list[list[int]]:
    """Message indices: the opening (perhaps empty), then each step.

    A call is in the same step as its result, and a plain reply as the user turn that answers it. So
    without any one step, calls still pair up and roles that alternated still do.
    """
    starts: list[int] = []
    caller: dict[str, int] = {}
    reply: list[int] = []  # the latest plain reply, until a user answers it
    answered_by: dict[int, int] = {}
    previous = Role.USER
    for index, message in enumerate(messages):
        if message.role is Role.SYSTEM:
            continue
        if message.role is Role.ASSISTANT:
            if previous is not Role.ASSISTANT:
                starts.append(index)
            if not message.joined:
                reply = reply if message.calls else [index]
            elif message.calls:
                reply = []
            elif reply:
                reply.append(index)
        elif message.role is Role.USER:
            answered_by |= dict.fromkeys(reply, index)
            reply = []
        for call in message.answers:
            while starts and starts[-1] > caller.get(call, index):
                starts.pop()
        caller |= dict.fromkeys(message.calls, index)
        previous = message.role
    steps: list[list[int]] = [[] for _ in range(len(starts) + 1)]
    for index in range(len(messages)):
        # A whole tool loop may lie between a plain reply and its answer.
        steps[bisect_right(starts, answered_by.get(index, index))].append(index)
    return [steps[0], *filter(None, steps[1:])]
