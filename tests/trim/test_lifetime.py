"""A conversation that has been let go is freed.

The garbage collector cannot see a cycle that runs through a `gc=False` struct, so one such cycle
would keep a conversation's text in memory for as long as the proxy runs.
"""

import gc

import pytest

from skein_proxy.trim.history.steps import Call, Item, Turn
from tests.support.conversations import assistant, code, opening, step, user
from tests.support.trimming import APIS, send


def work(number):
    """Reads and edits of a few files, with a question now and then."""
    path = {"path": f"src/module_{number % 4}.py"}
    if number % 3:
        messages = step(number, code(20, number), arguments=path)
    else:
        edit = {**path, "old": code(2, number - 4), "new": code(3, number)}
        messages = step(number, "ok", tool="edit", arguments=edit)
    if number % 10 == 0:
        messages += [assistant("Done."), user(f"Where is line {number - 30} checked?")]
    return messages


def parts_alive():
    while gc.collect():
        pass
    return sum(type(each) in (Call, Item, Turn) for each in gc.get_objects())


@pytest.mark.parametrize("api", APIS)
def test_nothing_of_a_trimmed_conversation_outlives_it(api):
    before = parts_alive()
    sent = send([*opening(), *(message for n in range(4, 60) for message in work(n))], api=api)
    assert sent.trim.seam is not None and parts_alive() > before
    del sent
    assert parts_alive() <= before
