"""A cut that nobody waits for any more."""

import asyncio
import threading

import pytest

from skein_proxy.trim.replay import Replay
from tests.fit.test_fitter import Rig
from tests.support.conversations import plain_chat

HISTORY = plain_chat(900, 5)  # enough messages to be cut in a thread


async def test_it_stops_and_the_retry_goes_on_from_there(monkeypatch):
    expected = (await Rig().prepare(HISTORY)).body
    steps, reached, hung_up, add = [], threading.Event(), threading.Event(), Replay.add

    def watched(self, messages, step, begins_era):
        steps.append(step[0].start)
        if len(steps) == 500:
            reached.set()
            hung_up.wait(20)
        add(self, messages, step, begins_era)

    monkeypatch.setattr(Replay, "add", watched)
    rig = Rig()
    first = asyncio.create_task(rig.prepare(HISTORY))
    await asyncio.to_thread(reached.wait, 20)
    first.cancel()
    await asyncio.sleep(0)
    hung_up.set()
    with pytest.raises(asyncio.CancelledError):
        await first
    assert len(steps) == 500
    assert (await rig.prepare(HISTORY)).body == expected
    assert len(steps) == len(set(steps))
