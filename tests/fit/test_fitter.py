"""The fitter's decisions, on a fake backend with a window of 1000 and a ceiling of 875."""

import json

import pytest

from skein_proxy.apis import CHAT
from skein_proxy.apis.mending.patient import Memo, Patient
from skein_proxy.apis.prompt import peek
from skein_proxy.backends.protocol import Refusal
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.counter import Counts
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Request
from skein_proxy.fit.thread import Threads
from skein_proxy.trim.report import Obstacle
from skein_proxy.window.guard import Guard
from tests.support.conversations import plain_chat, prose, user
from tests.support.fake import catalog_of, render, words


class Rig:
    """What a running proxy keeps between requests."""

    def __init__(self):
        self.catalog, self.threads, self.counts = catalog_of(), Threads(), Counts()
        self.backend = self.catalog.backend

    async def fitter(self, messages, **fields):
        body = json.dumps({"model": "m", "messages": messages, **fields}).encode()
        visit = Visit(self.catalog, "m", {})
        await visit.begin()
        self.backend.calls.clear()
        request = Request(Patient(CHAT, body, peek(body), Memo()), visit)
        return Fitter(request, visit, self.threads, self.counts)

    async def prepare(self, messages, **fields):
        return await (await self.fitter(messages, **fields)).prepare()


@pytest.fixture
def rig():
    return Rig()


def tokens(attempt):
    return words(render(json.loads(attempt.body)["messages"]))


async def test_a_small_prompt_is_not_counted(rig):
    assert (await rig.prepare([user("hi")])).trim is None
    assert rig.backend.calls == []


async def test_a_prompt_in_doubt_is_counted_once_and_bounds_the_next_turn(rig):
    assert (await rig.prepare(plain_chat(10, 20))).trim is None
    assert rig.backend.calls == ["render", "count"]
    assert (await rig.prepare([*plain_chat(10, 20), user("More.")])).trim is None
    assert rig.backend.calls == []


@pytest.mark.parametrize(("cap", "trimmed"), [(None, True), (99, True), (98, False)])
async def test_the_room_for_the_reply_is_the_reserve_or_a_smaller_cap(rig, cap, trimmed):
    attempt = await rig.prepare([user("word " * 900)], max_tokens=cap)
    assert bool(attempt.report) == trimmed
    assert tokens(attempt) <= (875 if trimmed else 902)


async def test_nothing_is_cut_on_a_window_that_a_fresh_look_up_does_not_confirm(rig):
    assert (await rig.prepare(plain_chat(40, 20))).report
    rig.backend.window = 8000
    assert (await rig.prepare(plain_chat(41, 20))).trim is None


async def test_a_restart_does_not_move_the_cut(rig):
    for turn in range(15, 60):
        worn = await rig.prepare(plain_chat(turn, 20))
        assert worn.body == (await Rig().prepare(plain_chat(turn, 20))).body
        assert tokens(worn) <= 875


@pytest.mark.parametrize("status", [404, 429, 500])
async def test_without_a_count_the_backend_decides_and_its_refusal_is_enough(rig, status):
    rig.backend.counting_fails_with = status
    fitter = await rig.fitter(plain_chat(60, 20))
    first = await fitter.prepare()
    assert first.trim is None
    second = await fitter.after_refusal(Refusal("server", 1000, tokens(first)), first, False)
    assert (second.report.before, second.is_exact) == (tokens(first), False)
    assert tokens(second) <= 875


async def test_each_refusal_that_explains_nothing_gives_a_smaller_attempt(rig):
    rig.backend.window = None
    fitter = await rig.fitter(plain_chat(60, 20))
    attempts = [await fitter.prepare()]
    for is_last in (False, True):
        refusal = Refusal("server", None, None)
        attempts.append(await fitter.after_refusal(refusal, attempts[-1], is_last))
    assert tokens(attempts[0]) > tokens(attempts[1]) > tokens(attempts[2])


async def test_a_fixed_prompt_that_cannot_fit_is_sent_once_and_then_named(rig):
    fitter = await rig.fitter([{"role": "system", "content": prose(2000)}, user("hi")])
    first = await fitter.prepare()
    outcome = await fitter.after_refusal(Refusal("server", 1000, tokens(first)), first, False)
    assert (first.trim, outcome.obstacle) == (None, Obstacle.FIXED)


@pytest.mark.parametrize(("apis", "trimmed"), [(("chat",), True), (("messages",), False)])
async def test_a_guard_is_a_second_meter_on_the_apis_that_it_covers(rig, apis, trimmed):
    rig.backend.guard, rig.backend.max_safe_ctx = Guard("fake", apis, 3, 8), 500
    fitter = await rig.fitter(plain_chat(10, 20))
    attempt = await fitter.prepare()
    assert bool(attempt.report) == trimmed
    assert fitter.request.guard_bytes(attempt) <= 1502
