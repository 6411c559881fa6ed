"""`run` with the real agents, as people have them."""

import pytest

from skein_proxy.commands.agents import AGENTS
from tests.agents import set_ups
from tests.agents.trials import isolated, tried

pytestmark = pytest.mark.usefixtures("real_agents")


@pytest.mark.parametrize("agent", AGENTS)
def test_a_new_user_needs_none_of_the_drivers_settings(agent):
    found = tried(set_ups.new_user, agent)
    assert found["finished"], found


def test_claude_code_asks_before_a_build_and_run_says_why():
    found = isolated(set_ups.claude_code_builds, None)
    assert (found["mode"], found["built_unasked"], found["built"]) == (
        "manual mode on",
        False,
        True,
    )
    assert "so claude-code will ask you before it acts" in found["output"]


@pytest.mark.parametrize("mode", ["plan", "auto"])
def test_claude_code_keeps_the_mode_that_the_user_chose(mode):
    found = isolated(set_ups.claude_code_builds, mode)
    assert found["mode"] == f"{mode} mode on"
    assert ("that mode will block commands" in found["output"]) == (mode == "auto")


@pytest.mark.parametrize("way", ["run", "agent-config"])
def test_claude_code_loads_mcp_tools_on_demand_at_16k(way):
    found = tried(set_ups.claude_code_with_mcp, way)
    assert found["mcp_tools_sent"] == [[], ["mcp__notes__drawer_7"], ["mcp__notes__drawer_7"]]
    assert (found["exit_code"], found["result_seen"], found["server_accepts"]) == (0, True, True)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_last_line_resumes_the_conversation_locally(agent):
    found = tried(set_ups.resuming, agent)
    assert found["remembered"], found


@pytest.mark.parametrize("way", ["url", "run", "agent-config"])
def test_claude_codes_pinned_sub_agent_uses_the_local_model(way):
    found = tried(set_ups.claude_code_pinned, way)
    models = [set_ups.CLOUD_MODEL, "tiny"] if way == "url" else ["tiny"]
    assert (found["ran"], found["models"]) == (True, models), found


def test_opencodes_pinned_agents_use_the_local_model():
    found = tried(set_ups.opencode_pinned)
    assert found == {
        "ran": ["explore", "critic", "team/scout", "clerk"],
        "titled": True,
        "compacted": True,
        "models": ["tiny"],
        "changed_files": [],
        "output": found["output"],
    }


def test_hermes_uses_only_the_local_model_and_loses_none_of_the_users_settings():
    name = 'tiny: "é" #1 $HOME \U0001f9f6'
    found = tried(set_ups.hermes_pinned, name)
    assert found == {
        "refused": ["title", "work"],
        "delegated": True,
        "bypassed": 0,
        "models": [name],
        "changed_settings": [],
        "key_in_shell": False,
        "output": found["output"],
    }


@pytest.mark.parametrize("way", ["run", "agent-config"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_model_with_vision_gets_the_image(agent, way):
    found = tried(set_ups.picture, agent, way)
    assert (found["exit_code"], found["image_sent"]) == (0, True), found


@pytest.mark.parametrize("agent", ["pi", "opencode", "aider", "qwen-code"])
def test_these_agents_send_no_image_unless_they_are_told(agent):
    assert not tried(set_ups.picture, agent, "url")["image_sent"]


def test_codex_users_read_once_and_first_that_mcp_tools_are_dropped():
    found = tried(set_ups.codex_with_mcp)
    assert (found["told_first"], found["times_told"], found["times_on_page"]) == (True, 1, 1), found


def test_run_claude_finds_ollama_and_offers_its_models():
    shown = isolated(set_ups.only_ollama)["output"]
    assert "found Ollama at http://127.0.0.1:11434." in shown
    assert "tiny:latest at http://127.0.0.1:11434 has a window of 2,048 tokens." in shown


@pytest.mark.parametrize("way", ["url", "run", "agent-config"])
def test_qwen_codes_auto_mode_waits_for_its_check(way):
    assert tried(set_ups.qwen_code_checks_a_command, way)["gave_up"] == [way == "url"]
