import json
import tomllib

import pytest

from tests.support.agent_config import sections
from tests.support.client import run_command
from tests.support.doubles import Swap

ODD = 'it\'s "$(odd)"'


async def config(proxy, agent, *flags, **environment):
    return await run_command(
        "agent-config", agent, "--proxy", proxy.url + "/v1", *flags, **environment
    )


async def test_every_value_scales_with_the_live_ceiling_and_no_file_is_written(
    server, start_proxy, tmp_path
):
    proxy = start_proxy(server)
    found = {}
    for agent in ("pi", "opencode", "codex", "aider", "claude-code"):
        code, out, _ = await config(proxy, agent, HOME=str(tmp_path))
        assert (code, "1792" in out, proxy.url in out) == (0, True, True)
        for place, text in sections(out).items():
            found[place] = {"json": json.loads, "toml": tomllib.loads}.get(
                place.rpartition(".")[2], str
            )(text)
    assert found["~/.pi/agent/settings.json"]["compaction"] == {
        "reserveTokens": 358,
        "keepRecentTokens": 358,
    }
    limit = found["~/.config/opencode/opencode.json"]["provider"]["local"]["models"]["tiny"][
        "limit"
    ]
    assert limit == {"context": 1792, "output": 256}
    assert found["~/.codex/config.toml"]["model_context_window"] == 1792
    assert list(tmp_path.iterdir()) == []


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


@pytest.mark.parametrize("agent", ["pi", "opencode", "codex", "aider", "claude-code"])
async def test_a_key_is_used_and_never_printed(skein, start_proxy, agent):
    skein.key = "sesame"
    proxy = start_proxy(skein)
    assert "--api-key" in (await config(proxy, agent))[2]
    code, out, err = await config(proxy, agent, "--api-key", "sesame")
    assert (code, "1628" in out, "LLAMA_API_KEY" in out, "sesame" in out + err) == (
        0,
        True,
        True,
        False,
    )


async def test_the_backends_address_is_not_taken_for_the_proxys(server):
    code, _, err = await config(server, "pi")
    assert (code, "is not skein-proxy" in err) == (1, True)
