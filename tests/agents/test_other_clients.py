"""Clients that `run` does not know, set up as docs/agents.md says."""

import pytest

from scripts.llama import cache_lock
from tests.agents import install, trials
from tests.agents.test_agents import assert_finished
from tests.agents.trials import tried

VERSIONS = {"mini-swe-agent": "2.4.6", "mistral-vibe": "3.0.2"}
ADVISED = 200_000


@pytest.fixture(scope="module", autouse=True)
def clients_installed(real_agents):
    with cache_lock():
        for name, version in VERSIONS.items():
            install.install_apart(name, f"{name}=={version}")


@pytest.mark.parametrize(
    ("client", "window", "lines"), [("mini-swe-agent", 16384, 170), ("mistral-vibe", 32768, 300)]
)
def test_it_finishes_with_a_history_of_three_windows(client, window, lines):
    found = tried(trials.other_client, client, window, lines, ADVISED)
    assert_finished(found)
    assert (found["history"] >= 3 * window, found["summaries"]) == (True, 0), found
