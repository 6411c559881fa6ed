"""`skein-proxy agent-config`: settings to keep, for an agent that uses a running proxy."""

import json

from skein_proxy.commands import CommandFailed, tell
from skein_proxy.commands.agents import AGENTS
from skein_proxy.commands.agents.base import KEY_VARIABLE, ModelFacts
from skein_proxy.commands.proxy_client import (
    WAKE_PATH,
    ProxyClient,
    choose,
    connected,
    wake_request,
)
from skein_proxy.fit.advice import UNPROTECTED
from skein_proxy.settings import base_url
from skein_proxy.system import shell


async def run(agent_name: str | None, address: str, name: str | None, key: str | None) -> None:
    try:
        url = base_url(address)
    except ValueError as error:
        raise CommandFailed(f"--proxy {error}") from None
    if agent_name is None:
        print(f"OpenAI base URL (chat completions, responses):  {url}/v1")
        print(f"Anthropic base URL (messages):                  {url}")
        print(f"For an agent's own settings, name it: {', '.join(AGENTS)}")
        return

    async with connected(url, key) as proxy:
        await proxy.backend_url()
        model = await _find_model(proxy, name)
    if model.is_unprotected:
        raise CommandFailed(f"{UNPROTECTED}, and restart the proxy.")
    if model.ceiling is None:
        raise CommandFailed(_how_to_wake(url, model.name, key))
    if not (model.verified or model.is_capped):
        tell(f"this ceiling is not verified: {_how_to_wake(url, model.name, key)}")

    agent = AGENTS[agent_name](url, model, key)
    print("\n\n".join(f"# {block.heading}\n{block.content}" for block in agent.saved()))
    if key:
        tell(f"set {KEY_VARIABLE} to the backend's key where the agent runs.")
    for warning in agent.warnings(for_run=False):
        tell(warning)


async def _find_model(proxy: ProxyClient, name: str | None) -> ModelFacts:
    """The model named, or else the one that has run, the backend's default, or the only one."""
    listed = await proxy.listed()
    if not name:
        with_window = [each for each in listed if (await proxy.model(each, listed)).window]
        default = [each for each in listed if listed[each].get("default") is True]
        name = await choose(with_window if len(with_window) == 1 else default or list(listed))
    return await proxy.model(name, listed)


def _how_to_wake(url: str, name: str, key: str | None) -> str:
    wake = shell.post(url + WAKE_PATH, json.dumps(wake_request(name)), key and KEY_VARIABLE)
    return (
        f"the window of {name} is not known until it has answered through the proxy. "
        "Wake it, then run this command again:\n"
        f"  {wake}"
    )
