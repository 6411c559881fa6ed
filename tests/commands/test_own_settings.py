"""What `run` makes of the settings and the flags that a user already has."""

import json
import os
import time
from pathlib import Path

import pytest
import yaml

from skein_proxy.backends.llama_server import MCP_TOOLS_HIDDEN
from skein_proxy.commands import CommandFailed
from skein_proxy.commands.agents import AGENTS, hermes
from skein_proxy.commands.agents.base import ModelFacts
from skein_proxy.system import process

URL = "http://127.0.0.1:8090"
NO_AUTO_MODE = '--settings={"disableAutoMode":"disable"}'


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in an empty home. The user works in ~/repo/src."""
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/src").mkdir()
    monkeypatch.chdir(tmp_path / "repo/src")
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.setattr(process, "CLAUDE_CODE_POLICY", tmp_path / "managed")
    monkeypatch.setattr(hermes, "POLICY", tmp_path / "etc/hermes")

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")

    return write


def mode(name):
    return json.dumps({"permissions": {"defaultMode": name}})


def claude_code(*arguments, window=32768):
    agent = AGENTS["claude-code"](URL, ModelFacts("tiny", window), None, arguments)
    return agent.launch(None).arguments, " ".join(agent.warnings(for_run=True))


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"permissions": 1}', f"// a\n{mode('plan')}"])
def test_auto_mode_is_turned_off_where_no_mode_was_chosen(write, text):
    write(".claude/settings.json", text)
    flags, said = claude_code()
    assert (flags, "will ask you" in said) == ([NO_AUTO_MODE], True)
    assert claude_code(window=65536) == ([], "")


@pytest.mark.parametrize(
    "place",
    [
        ".claude/settings.json",
        "repo/.claude/settings.local.json",
        "repo/src/.claude/settings.json",
        "managed/managed-settings.json",
        "managed/managed-settings.d/10.json",
    ],
)
def test_a_mode_in_any_file_is_kept(write, place):
    write(place, "\ufeff" + mode("plan"))
    assert claude_code() == ([], "")
    write(place, mode("auto"))
    flags, said = claude_code()
    assert (flags, "will block commands" in said) == ([], True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--permission-mode", "plan"],
        ["--permission-mode=dontAsk"],
        ["--dangerously-skip-permissions"],
        ["--settings", mode("plan")],
        ["--settings=mine.json"],
    ],
)
def test_a_mode_that_a_flag_gives_is_kept(write, arguments):
    write(".claude/settings.json", mode("auto"))
    write("repo/src/mine.json", mode("plan"))
    assert claude_code(*arguments) == ([], "")


def test_the_users_own_settings_flag_would_replace_ours_so_a_mode_is_named(write):
    assert claude_code("--settings", "{}")[0] == ["--permission-mode=default"]


def test_agent_config_advises_on_auto_mode(write):
    (advice,) = AGENTS["claude-code"](URL, ModelFacts("tiny", 32768), None).warnings(for_run=False)
    assert "--permission-mode=default" in advice


def test_claude_code_keeps_its_tools_on_a_small_window(write):
    assert claude_code(window=16384)[0] == [NO_AUTO_MODE]


@pytest.mark.parametrize(
    ("place", "text", "server", "is_told"),
    [
        (".codex", "\ufeff[mcp_servers.a]", "llama-server", True),
        ("repo/.codex", "[mcp_servers.a]", "llama-swap", True),
        (".codex", "[mcp_servers.a]", "Ollama", False),
        (".codex", "[mcp_servers.a]\nenabled = false", "llama-server", False),
        (".codex", "mcp_servers = 1", "llama-server", False),
        (".codex", "[", "llama-server", False),
    ],
)
def test_codex_is_warned_only_of_mcp_tools_that_will_be_lost(write, place, text, server, is_told):
    write(f"{place}/config.toml", text)
    agent = AGENTS["codex"](URL, ModelFacts("tiny", 32768, server=server), None)
    assert agent.warnings(for_run=True) == [MCP_TOOLS_HIDDEN] * is_told


def test_cline_resumes_only_a_session_of_this_run(write):
    agent = AGENTS["cline"](URL, ModelFacts("tiny"), None)
    assert agent.resuming(0) == []
    write(".cline/data/sessions/17_a/17_a.json", "{}")
    assert (agent.resuming(0), agent.resuming(time.time() + 1)) == (["--id", "17_a"], [])


def hermes_run(folder, vision=None):
    agent = AGENTS["hermes"](URL, ModelFacts("tiny", vision=vision), "sesame")
    variables = agent.launch(folder).environment
    layer = Path(variables["HERMES_MANAGED_DIR"], "config.yaml").read_text()
    assert "sesame" not in layer
    return yaml.safe_load(layer), variables


def test_hermes_has_no_model_but_ours(write, tmp_path):
    settings, variables = hermes_run(tmp_path, vision=True)
    provider, chosen = settings["providers"]["skein-proxy"], settings["model"]
    assert (provider["base_url"], chosen["supports_vision"]) == (f"{URL}/v1", True)
    assert (variables[provider["key_env"]], variables["LLAMA_API_KEY"]) == ("sesame", None)
    assert settings["fallback_providers"] == settings["fallback_model"] == []
    assert set(settings["delegation"].values()) == {""}
    for task in settings["auxiliary"].values():
        assert task["provider"] == chosen["provider"] == "custom:skein-proxy"
        assert (task["model"], task["base_url"], task["fallback_chain"]) == ("", "", [])


def test_an_administrators_settings_for_hermes_are_not_replaced(write, tmp_path):
    os.environ["HERMES_MANAGED_DIR"] = str(tmp_path / "policy")
    hermes_run(tmp_path)  # Hermes too ignores a folder that does not exist
    write("policy/.env", "")
    with pytest.raises(CommandFailed, match=r"settings in \S+policy,"):
        hermes_run(tmp_path)
    del os.environ["HERMES_MANAGED_DIR"]
    write("etc/hermes/config.yaml", "")
    with pytest.raises(CommandFailed, match="agent-config hermes"):
        hermes_run(tmp_path)


@pytest.mark.parametrize("words", ["--tui", "--continue", "--tui -c", "chat --resume=7 --tui"])
def test_hermess_other_screen_is_known_to_resume_on_its_old_model(words):
    said = AGENTS["hermes"](URL, ModelFacts("tiny"), None, words.split()).warnings(for_run=True)
    assert len(said) == (" " in words)


@pytest.mark.parametrize("home", [".hermes", "elsewhere"])
def test_hermes_may_not_save_over_the_users_settings(write, tmp_path, home):
    os.environ["HERMES_HOME"] = "" if home == ".hermes" else str(tmp_path / home)
    assert "HERMES_MANAGED" not in hermes_run(tmp_path)[1]  # or it would not make its home
    write(f"{home}/config.yaml", "model: mine")
    assert hermes_run(tmp_path)[1]["HERMES_MANAGED"]
    assert (tmp_path / home / "sessions").is_dir()
    (heading, _), _ = AGENTS["hermes"](URL, ModelFacts("tiny"), None).saved()
    assert heading == f"Merge into ~/{home}/config.yaml"
    (tmp_path / home / "logs").rmdir()
    write(f"{home}/logs", "")
    with pytest.raises(CommandFailed, match="cannot make"):
        hermes_run(tmp_path)


@pytest.mark.parametrize("vision", [True, False, None])
@pytest.mark.parametrize("agent", ["pi", "opencode"])
def test_images_are_offered_only_where_the_server_reports_vision(agent, vision):
    blocks = AGENTS[agent](URL, ModelFacts("tiny", vision=vision), None).saved()
    assert ('"image"' in blocks[0].content) == bool(vision)


async def test_opencode_is_asked_which_agents_are_pinned(machine, server):
    script = """
        if sys.argv[1:2] == ["debug"]:
            print(os.environ["ANSWER"])
        else:
            print(os.environ["OPENCODE_CONFIG_CONTENT"])
    """
    machine.install(script, "opencode")
    answer = json.dumps({"agent": {"critic": {"model": "cloud/large"}, "free": {}}})
    _, out, _ = await machine.run(server, "opencode", ANSWER=answer)
    local = {"model": "skein-proxy/tiny"}
    assert json.loads(out)["agent"] == dict.fromkeys(("build", "plan", "critic"), local)
    code, _, err = await machine.run(server, "opencode", ANSWER="Error")
    assert (code, "`opencode debug config` failed" in err) == (0, True)
