"""`skein-proxy agent-config`: an agent's settings, scaled to the live ceiling. No agent asks a server for it."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from skein_proxy.backends.client import BackendClient, Unreachable
from skein_proxy.backends.listing import MODELS, Listed, Listing
from skein_proxy.commands import CommandFailed, bearer, shown
from skein_proxy.http.events import read_error
from skein_proxy.settings import base_url

KEY_VARIABLE = "LLAMA_API_KEY"


class ListedModel(Listed):
    context_length: int | None = None


@dataclass(frozen=True)
class Setup:
    url: str
    model: str
    ceiling: int
    keyed: bool  # the key itself is never printed

    @property
    def output(self) -> int:
        """For windows up to 64k this is the reserve, so a full prompt and a full reply fit together."""
        return min(self.ceiling // 7, 8192)

    @property
    def shell_key(self) -> str:
        return f'"${KEY_VARIABLE}"' if self.keyed else "none"


def _file(place: str, content: object) -> str:
    return f"# {place}\n{content if isinstance(content, str) else json.dumps(content, indent=2)}\n"


def _shell(**variables: object) -> str:
    return _file(
        "In your shell", "\n".join(f"export {name}={value}" for name, value in variables.items())
    )


def _pi(setup: Setup) -> list[str]:
    model = {"id": setup.model, "contextWindow": setup.ceiling, "maxTokens": setup.output}
    key = f"${KEY_VARIABLE}" if setup.keyed else "none"
    provider = {
        "baseUrl": f"{setup.url}/v1",
        "api": "openai-completions",
        "apiKey": key,
        "models": [model],
    }
    # With its default of 20,000 recent tokens kept, pi has nothing to compact on a small window.
    share = setup.ceiling // 5
    compaction = {"reserveTokens": min(share, 16384), "keepRecentTokens": min(share, 20000)}
    return [
        _file("~/.pi/agent/models.json", {"providers": {"local": provider}}),
        _file(
            "~/.pi/agent/settings.json",
            {"defaultProvider": "local", "defaultModel": setup.model, "compaction": compaction},
        ),
    ]


def _opencode(setup: Setup) -> list[str]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {
            "baseURL": f"{setup.url}/v1",
            "apiKey": f"{{env:{KEY_VARIABLE}}}" if setup.keyed else "none",
        },
        "models": {setup.model: {"limit": {"context": setup.ceiling, "output": setup.output}}},
    }
    return [
        _file(
            "~/.config/opencode/opencode.json",
            {"model": f"local/{setup.model}", "provider": {"local": provider}},
        )
    ]


def _codex(setup: Setup) -> list[str]:
    lines = [
        f"model = {json.dumps(setup.model, ensure_ascii=False)}",
        'model_provider = "local"',
        f"model_context_window = {setup.ceiling}",
        f"model_auto_compact_token_limit = {setup.ceiling - setup.output}",
        "",
        "[model_providers.local]",
        'name = "skein-proxy"',
        f"base_url = {json.dumps(f'{setup.url}/v1')}",
        *([f'env_key = "{KEY_VARIABLE}"'] if setup.keyed else []),
    ]
    return [_file("~/.codex/config.toml", "\n".join(lines))]


def _aider(setup: Setup) -> list[str]:
    name = f"openai/{setup.model}"
    limits = {"max_input_tokens": setup.ceiling, "max_output_tokens": setup.output}
    return [
        _file(
            "~/.aider.model.metadata.json",
            {name: {**limits, "litellm_provider": "openai", "mode": "chat"}},
        ),
        _shell(
            OPENAI_API_BASE=shlex.quote(f"{setup.url}/v1"),
            OPENAI_API_KEY=setup.shell_key,
            AIDER_MODEL=shlex.quote(name),
        ),
    ]


def _claude_code(setup: Setup) -> list[str]:
    return [
        _shell(
            ANTHROPIC_BASE_URL=shlex.quote(setup.url),
            ANTHROPIC_AUTH_TOKEN=setup.shell_key,
            ANTHROPIC_MODEL=shlex.quote(setup.model),
            ANTHROPIC_DEFAULT_HAIKU_MODEL=shlex.quote(setup.model),
            CLAUDE_CODE_MAX_CONTEXT_TOKENS=setup.ceiling,
            CLAUDE_CODE_MAX_OUTPUT_TOKENS=setup.output,
        )
    ]


AGENTS: dict[str, Callable[[Setup], list[str]]] = {
    "pi": _pi,
    "opencode": _opencode,
    "codex": _codex,
    "aider": _aider,
    "claude-code": _claude_code,
}


async def run(agent: str, address: str, name: str | None, api_key: str | None) -> None:
    try:
        url = base_url(address)
    except ValueError as error:
        raise CommandFailed(f"--proxy {error}") from None
    listing, body = await _model_list(url, api_key)
    model = _choose(listing, name)
    if not model.context_length:
        raise CommandFailed(_how_to_wake(url, model.id, bool(api_key)))
    if not next(entry for entry in json.loads(body)["data"] if entry.get("id") == model.id).get(
        "context_verified"
    ):
        print(
            f"This ceiling is not verified. {_how_to_wake(url, model.id, bool(api_key))}\n",
            file=sys.stderr,
        )
    print(
        "\n".join(AGENTS[agent](Setup(url, model.id, model.context_length, bool(api_key)))), end=""
    )
    if api_key:
        print(f"\nSet {KEY_VARIABLE} to the backend's key where the agent runs.", file=sys.stderr)


async def _model_list(url: str, api_key: str | None) -> tuple[Listing, bytes]:
    credentials, proxy = bearer(api_key), BackendClient(url)
    try:
        if (await proxy.call("GET", "/_proxy/health", {}))[0] != 200:
            raise CommandFailed(f"{url} is not skein-proxy. Give the proxy's address with --proxy.")
        status, body = await proxy.call("GET", MODELS, credentials)
        return Listing.model_validate_json(body), body
    except Unreachable as cause:
        raise CommandFailed(
            f"no answer from {url}: {cause}. Start skein-proxy, or give --proxy."
        ) from None
    except ValidationError:
        advice = "Give the backend's key with --api-key." if status in (401, 403) else ""
        message = read_error(body).get("message", "")
        raise CommandFailed(
            f"the model list answered {status}. {advice or shown(message)}"
        ) from None
    finally:
        await proxy.close()


def _choose(listing: Listing, name: str | None) -> ListedModel:
    models = listing.entries(ListedModel)
    obvious = (
        [model for model in models if model.id == name]
        or [model for model in models if model.context_length and not name]
        or models
    )
    if len(obvious) == 1 or (
        obvious and not name and len(obvious) == len(models) and obvious[0].context_length
    ):
        return obvious[0]
    names = ", ".join(shown(model.id) for model in models) or "none"
    raise CommandFailed(f"name a model with --model. The backend lists: {names}")


def _how_to_wake(url: str, model: str, keyed: bool) -> str:
    body = json.dumps(
        {"model": model, "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
    )
    key = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' if keyed else ""
    return (
        f"The window of {shown(model)} is not known until it runs. Wake it, then run this command again:\n"
        f"  curl {shlex.quote(f'{url}/v1/chat/completions')}{key} -d {shlex.quote(body)}"
    )
