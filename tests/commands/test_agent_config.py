import json
import re
import tomllib

import pytest
import yaml

from skein_proxy.commands import CommandFailed
from skein_proxy.commands.agents import AGENTS
from skein_proxy.commands.agents.base import ModelFacts
from tests.support.agent_config import sections
from tests.support.client import run_command
from tests.support.doubles import Swap

ODD = 'it\'s "$(odd)" \U0001f9f6'
URL = "http://127.0.0.1:8090"


async def config(proxy, *words, **environment):
    environment = {"LLAMA_API_KEY": ""} | environment
    return await run_command("agent-config", *words, "--proxy", proxy.url + "/v1", **environment)


def saved(agent, window, name="tiny", key=None):
    model = ModelFacts(name, window, window - min(window // 8, 8192), verified=True)
    return AGENTS[agent](URL, model, key).saved()


def text_of(blocks):
    return "\n".join(block.content for block in blocks)


@pytest.mark.parametrize("agent", AGENTS)
async def test_each_block_is_valid_for_its_place_and_holds_no_key(agent):
    blocks = saved(agent, 131072, ODD, key="sesame")
    read_back = []
    for heading, content in blocks:
        assert heading.startswith("Merge into ")
        if ".json" in heading:
            read_back.append(json.loads(content))
        elif ".yaml" in heading:
            read_back.append(yaml.safe_load(content))
        elif ".toml" in heading:
            read_back.append(tomllib.loads(content))
        else:
            script = f"set -e\n{content}\nenv"
            code, out, _ = await run_command("-c", script, program="sh", LLAMA_API_KEY="open")
            assert (code, len(re.findall("(KEY|TOKEN)=open", out))) == (0, 2)
            read_back.append(out)
    assert json.dumps(ODD)[1:-1] in json.dumps(read_back)
    assert URL in text_of(blocks)
    assert ("LLAMA_API_KEY" in text_of(blocks), "sesame" in text_of(blocks)) == (True, False)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_window_is_told_only_where_the_agents_compaction_works(agent):
    assert "122880" in text_of(saved(agent, 131072))
    assert ("28672" in text_of(saved(agent, 32768))) == (agent == "aider")


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("window", [16384, 32768, 131072])
def test_no_setting_lowers_the_cap_on_replies(agent, window):
    caps = re.findall(r"(?i)(?:output|max_?tokens)\w*\W+(\d+)", text_of(saved(agent, window)))
    assert caps in ([], ["32000"])  # opencode's own


@pytest.mark.parametrize(
    ("agent", "name"), [("opencode", "{file:~/x}"), ("qwen-code", "a$HOME"), ("hermes", "a${HOME}")]
)
def test_a_name_that_the_agent_would_fill_in_is_refused(agent, name):
    with pytest.raises(CommandFailed, match="plainer name"):
        saved(agent, 32768, name)


@pytest.mark.parametrize("name", [ODD, "no", "1.5", "a: b #c", "\\ud83e\u2028\x85é"])
def test_hermes_reads_a_name_as_it_is_and_gets_a_window_that_it_accepts(name):
    text = saved("hermes", 32768, name)[0].content
    settings = yaml.safe_load(text)
    assert (settings["model"]["default"], text.isascii()) == (name, True)
    for table in (settings["model"], settings["auxiliary"]["compression"]):
        assert table["context_length"] >= 64_000


@pytest.mark.parametrize("window", [16384, 32768, None])
def test_claude_code_keeps_its_tools_on_any_window(tmp_path, window):
    agent = AGENTS["claude-code"](URL, ModelFacts("tiny", window), None, ["--permission-mode=plan"])
    assert agent.launch(tmp_path).arguments == agent.warnings(for_run=True) == []


async def test_it_prints_the_live_settings_and_writes_no_file(server, start_proxy, tmp_path):
    proxy = start_proxy(server)
    code, out, err = await config(proxy, "aider", HOME=str(tmp_path))
    metadata, shell = sections(out).values()
    assert (code, json.loads(metadata)["openai/tiny"]["max_input_tokens"]) == (0, 1792)
    assert f"OPENAI_API_BASE={proxy.url}/v1" in shell
    assert "2,048 tokens is too small for aider, which needs 16,384" in err
    assert list(tmp_path.iterdir()) == []


async def test_with_no_agent_it_prints_the_base_urls():
    code, out, _ = await run_command("agent-config")
    assert (code, re.findall(r"http\S+", out)) == (0, [f"{URL}/v1", URL])


async def test_an_unknown_window_gets_a_command_that_wakes_the_model(serve, server, start_proxy):
    swap = await serve(Swap(server.url, models=("tiny", ODD)))
    proxy = start_proxy(swap)
    assert "name a model with --model" in (await config(proxy, "pi"))[2]
    code, out, err = await config(proxy, "claude-code", "--model", ODD)
    assert (code, out, swap.loads) == (1, "", [])
    await run_command("-c", err.splitlines()[-1], program="bash")
    code, out, _ = await config(proxy, "claude-code")
    assert (code, swap.loads) == (0, [ODD])
    assert (await run_command("-c", out + 'printf %s "$ANTHROPIC_MODEL"', program="bash"))[1] == ODD
    assert tomllib.loads((await config(proxy, "codex"))[1])["model"] == ODD


async def test_an_alias_has_its_models_ceiling(serve, server, start_proxy):
    proxy = start_proxy(await serve(Swap(server.url)))
    await proxy.chat()
    code, out, err = await config(proxy, "aider", "--model", "tiny-alias")
    assert (code, "1792" in out) == (0, True), err


async def test_a_key_is_used_and_never_printed(skein, start_proxy):
    skein.key = "sesame"
    proxy = start_proxy(skein)
    assert "--api-key" in (await config(proxy, "aider"))[2]
    for code, out, err in (
        await config(proxy, "aider", "--api-key", "sesame"),
        await config(proxy, "aider", LLAMA_API_KEY="sesame"),
    ):
        assert (code, "1628" in out, "sesame" in out + err) == (0, True, False)


async def test_the_backends_address_is_not_taken_for_the_proxys(server):
    code, _, err = await config(server, "pi")
    assert (code, "is not skein-proxy" in err) == (1, True)
