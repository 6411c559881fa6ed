"""Grouping requests by conversation, what their cuts cost, and what is kept of them."""

import json

from skein_proxy.apis import CHAT, MESSAGES
from skein_proxy.apis.opening import Openings
from skein_proxy.apis.prompt import Prompt, peek
from skein_proxy.fit.request import Attempt
from skein_proxy.http.record import Record, Sight
from skein_proxy.status import cost
from skein_proxy.status.history import MOST_REQUESTS, TEXT_MIB, History
from skein_proxy.trim.report import Report
from tests.support.conversations import request, steps, user


def record(*opening, **fields):
    return Record("id", "POST", "/", opening=opening, **fields)


def test_a_conversation_is_known_from_its_first_request_on():
    history, openings = History(), Openings()
    for turn in range(12):
        for task in ("Fix it.", "Port it."):
            system = {"role": "system", "content": f"It is now {turn}."}
            for api in (CHAT, MESSAGES):
                body = json.dumps(request(api.name, [system, user(task), *steps(range(turn), 5)]))
                history.add(record(hash(api), *openings.of(api, peek(body.encode()))))
    assert [len(each.requests) for each in history.dialogues.values()] == [12] * 4


def test_only_a_new_cut_is_charged_for_what_is_read_again():
    history = History()
    turns = [(None, 900, 900, 0), (1, 1100, 500, 100), (1, 1200, 600, 500), (2, 1300, 400, 0)]
    for cut, whole, sent, reused in turns:
        timed = {"reading": (sent - reused) / 100, "is_timed": True, "seconds": 10}
        report = Report(whole, sent) if cut else None
        history.add(record(cut=cut, report=report, tokens=sent, reused=reused, **timed))
    (dialogue,) = history.dialogues.values()
    assert [each.is_cut for each in dialogue.requests] == [False, True, False, True]
    assert cost.of_cuts(dialogue.requests) == (
        "2 cuts caused about 5.0 s of the 40 s of waiting (12%), "
        "as the server read 500 tokens again."
    )
    dialogue.requests[-1].record.reused = None
    assert "at most 5.0 s" in cost.of_cuts(dialogue.requests)


def test_each_conversations_latest_text_outlasts_a_busy_one_within_the_bound():
    history, megabyte = History(keeps_text=True), Attempt(b"x" * (1 << 20), Prompt())
    agent = {"has_tools": True, "tokens": 9}
    for conversation in [1, 2, *[3] * (MOST_REQUESTS - 2)]:
        history.add(record(conversation, sight=Sight(CHAT, megabyte, megabyte), **agent))
    kept = [[bool(r.sight) for r in each.requests] for each in history.dialogues.values()]
    assert [each[-1] for each in kept] == [True] * 3
    assert 10 < sum(map(sum, kept)) <= TEXT_MIB

    first = next(iter(history.dialogues))
    history.add(record(3))
    assert (history.find(first), len(history.dialogues)) == (None, 2)


def test_a_flood_of_side_requests_neither_splits_nor_evicts_an_agents_conversation():
    history = History()
    for turn in range(3):
        history.add(record(-1, has_tools=True))
        for title in range(MOST_REQUESTS):
            history.add(record(turn, title))
    assert [len(each.requests) for each in history.dialogues.values() if not each.is_one_off] == [3]
