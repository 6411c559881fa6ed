"""The real agents on a slow machine."""

import pytest

from skein_proxy.commands.agents import AGENTS
from tests.agents import silences
from tests.agents.trials import tried

pytestmark = pytest.mark.usefixtures("real_agents")


@pytest.mark.parametrize("agent", AGENTS)
def test_it_outlasts_three_times_its_timer_in_prefill_and_in_the_queue(agent):
    assert tried(silences.silence, agent, False)["hang_ups"] > 0, "the timer was not made short"
    found = tried(silences.silence, agent, True)
    assert (found["queued"], found["hang_ups"], found["finished"]) == (True, 0, True), found


@pytest.mark.parametrize("kind", silences.ERRORS)
@pytest.mark.parametrize("agent", AGENTS)
def test_it_takes_a_late_error_as_it_takes_the_status(agent, kind):
    on_overflow = "stops" if agent in ("aider", "codex", "hermes") else "compacts"
    expected = on_overflow if kind == "overflow" else "retries"
    status, event = (tried(silences.error, agent, kind, is_late) for is_late in (False, True))
    assert (status["reaction"], event["reaction"]) == (expected, expected), event
    assert (event["exit_code"], event["finished"]) == (status["exit_code"], status["finished"])


@pytest.mark.parametrize(
    "timer",
    [
        ("aider", "AIDER_TIMEOUT", 2),
        ("claude-code", "API_TIMEOUT_MS", 2000),
        ("qwen-code", "QWEN_STREAM_MAX_LIFETIME_MS", 2000),
    ],
    ids=lambda timer: timer[1],
)
def test_a_timer_that_events_cannot_satisfy_is_raised(timer):
    ways = ("url", "run", "agent-config")
    gave_up = [tried(silences.raised_timer, *timer, way)["gave_up"] for way in ways]
    assert gave_up == [True, False, False]
