"""Real agents with MCP servers. SKEIN_TEST_MCP_LISTS gives them real servers' lists of tools."""

import re

import pytest

from tests.agents import mcp_trials
from tests.agents.test_agents import assert_finished
from tests.agents.trials import tried

SMALLEST_WINDOWS = {
    "pi": 12288,
    "opencode": 32768,
    "codex": 16384,
    "claude-code": 20480,
    "qwen-code": 40960,
    "cline": 32768,
    "hermes": 20480,
}


@pytest.fixture(scope="module", autouse=True)
def server_installed(real_agents):
    mcp_trials.install_server()


@pytest.mark.parametrize("agent", SMALLEST_WINDOWS)
def test_it_finishes_with_169_more_tools(agent):
    assert_finished(tried(mcp_trials.whole_task, agent, SMALLEST_WINDOWS[agent]))


@pytest.mark.parametrize("agent", ["opencode", "cline"])  # the others load tools on demand
def test_the_model_uses_a_stub_and_the_list_changes_only_then(agent):
    found = tried(mcp_trials.whole_task, agent, 32768)
    (first, nothing), (second, given), *_ = found["asked"]
    assert (nothing, given, found["told"]) == ([], ["path"], True)
    assert found["changes"] == [second] == [first + 1]


def test_opencodes_opening_is_the_same_before_and_after_a_cut_and_in_the_next_conversation():
    found = tried(mcp_trials.two_conversations, "opencode")
    assert (found["openings"], found["requests"] > 20) == (1, True), found


@pytest.mark.parametrize("agent", SMALLEST_WINDOWS)
def test_an_empty_call_is_rejected_and_a_proper_one_runs(agent):
    empty, proper = tried(mcp_trials.empty_call, agent)["answers"]
    assert re.search("(?i)validation|required", empty)
    assert ("size: " in empty, "size: " in proper) == (False, True)
