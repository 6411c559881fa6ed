"""The real agents. Run with `scripts/test --agents tests/agents`; add `-rP` for the figures."""

import pytest

from skein_proxy.commands.agents import AGENTS
from tests.agents import trials
from tests.agents.trials import tried

pytestmark = pytest.mark.usefixtures("real_agents")

AT_16K = ["claude-code", "cline", "pi", "aider"]


def assert_finished(found):
    assert (found["finished"], found["backend_errors"]) == (True, []), found
    assert not found.get("texts_lost"), found
    assert set(found["exit_codes"]) == {0}, found


@pytest.mark.parametrize(
    ("agent", "window"),
    sorted(
        {(agent, 32768) for agent in AGENTS}
        | {(agent, 16384) for agent in AT_16K}
        | {(agent, description.smallest_window) for agent, description in AGENTS.items()}
    ),
)
def test_it_finishes_keeps_the_rule_and_leaves_the_right_files(agent, window):
    assert_finished(tried(trials.whole_task, agent, window, "run"))


@pytest.mark.parametrize("window", [16384, 32768])
@pytest.mark.parametrize("agent", AGENTS)
def test_our_settings_are_never_worse_than_none(agent, window):
    def standing(way):
        found = tried(trials.whole_task, agent, window, way)
        return found["finished"] and 1 / (1 + found["repeated_reads"])

    assert min(map(standing, ["run", "agent-config"])) >= max(map(standing, ["url", "no-proxy"]))


# Codex is left out: it shortens a tool's output to 10 KB, so these files never reach the model.
@pytest.mark.parametrize(
    ("agent", "window"),
    [
        ("pi", 65536),
        ("cline", 65536),
        ("opencode", 131072),
        ("claude-code", 131072),
        ("qwen-code", 131072),
        ("hermes", 131072),
    ],
)
def test_told_a_large_window_it_summarises_and_finishes(agent, window):
    found = tried(trials.whole_task, agent, window, "run", 400 if window < 100_000 else 550)
    assert_finished(found)
    assert found["summaries"] > 0


@pytest.mark.parametrize("agent", AGENTS)
def test_the_users_own_settings_and_history_apply_and_stay_as_they_are(agent):
    name = "org/tiny-GGUF:Q4_K_M"
    found = tried(trials.beside_own_settings, agent, name)
    assert found == {
        "exit_codes": [0, 0, 0],
        "history_applied": True,
        "settings_applied": True,
        "changed_files": [],
        "files_with_key": [],
        "bypassed": 0,
        "left_running": [],
        "keys_sent": ["our-key"],
        "models_asked_for": [name],
        "wrong_files": [],
        "output": found["output"],
    }


def test_claude_codes_conversations_share_their_system_prompt():
    found = tried(trials.two_conversations, "claude-code")
    assert (found["system_prompts"], found["notes"]) == (1, 0), found


def test_claude_code_has_three_files_of_300_lines_in_view_together():
    found = tried(trials.three_files, "claude-code")
    assert found["lines_seen"] == [900, 900], found


def test_aider_sees_most_of_a_file_that_does_not_fit_and_is_told_of_the_gap():
    found = tried(trials.large_file, "aider", 16384)
    assert 0.75 < found["share_seen"] < 1, found
    assert any(line.startswith("[") for line in found["other_lines"]), found


def test_qwen_codes_first_request_is_answered_though_it_is_larger_than_the_window():
    found = tried(trials.first_turn, "qwen-code", 16384)
    assert (found["exit_code"], found["answered"] > 0) == (0, True), found


def test_codex_carries_on_past_a_call_that_the_windows_end_cut():
    alone = tried(trials.cut_call, "codex", 32768, "no-proxy")
    assert not alone["finished"]
    assert "Failed to parse tool call arguments" in alone["backend_errors"][0]
    found = tried(trials.cut_call, "codex", 32768, "run")
    assert_finished(found)
    assert found["calls_cut"] == 1
