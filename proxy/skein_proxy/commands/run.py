"""`skein-proxy run`: a proxy that lives as long as the one agent that it starts."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from skein_proxy import app
from skein_proxy.commands import CommandFailed, foreground, shown, tell
from skein_proxy.commands.agents import AGENTS
from skein_proxy.commands.agents.base import Agent, Json, Model
from skein_proxy.commands.proxy_client import choose, connected
from skein_proxy.logs import make_logger
from skein_proxy.settings import Settings

_HOST = "127.0.0.1"
_MOST_WARNINGS = 5


async def run(
    settings: Settings, agent_name: str, arguments: list[str], name: str | None, key: str | None
) -> int:
    """Gives the agent's exit code."""
    description = AGENTS[agent_name]
    program = shutil.which(description.program)
    if program is None:
        raise CommandFailed(
            f"{description.program} is not on PATH. Install it with: {description.install}"
        )

    # The log is read back for the summary. Once the agent has gone, no reply is worth waiting for.
    own = {"host": _HOST, "log_level": "info", "log_format": "json", "shutdown_seconds": 0}
    settings = settings.model_copy(update=own)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log_file:
        with contextlib.redirect_stderr(log_file):
            log = make_logger(settings)
        async with app.running(settings, log) as port:
            url = f"http://{_HOST}:{port}"
            model, backend = await _ready_model(url, name, key)
            agent = description(url, model, key)
            tell(f"{model.name} at {backend} {_window_text(model)}.")
            tell(f"see what the model sees at {url}/_proxy/ while {agent.name} runs.")
            for warning in agent.warnings(for_run=True):
                tell(warning)
            code = await _run_agent(agent, program, arguments)
        log_file.seek(0)
        with contextlib.suppress(OSError):  # the terminal may have been closed
            for line in _summary(map(json.loads, log_file)):
                tell(line)
    return code


async def _ready_model(url: str, name: str | None, key: str | None) -> tuple[Model, str]:
    """The model to use, woken if that is what it takes to learn its window, and its backend."""
    async with connected(url, key) as proxy:
        listed = await proxy.listed()
        model = await proxy.model(name or choose(list(listed)), listed)
        # A name that is not listed may be an alias or a slip. Only a request tells which.
        if not (model.window and model.verified and model.name in listed):
            tell(f"waking {model.name} to learn its window ...")
            await proxy.wake(model.name)
            model = await proxy.model(model.name, listed)
        return model, await proxy.backend_url()


async def _run_agent(agent: Agent, program: str, arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="skein-proxy-") as folder:
        launch = agent.launch(Path(folder))
        changed = {**os.environ, **launch.environment, **_no_web_proxy()}
        environment = {name: value for name, value in changed.items() if value is not None}
        try:
            return await foreground.run([program, *launch.arguments, *arguments], environment)
        except OSError as error:
            raise CommandFailed(f"cannot start {program}: {error.strerror}") from None


def _no_web_proxy() -> dict[str, str]:
    """Variables that keep the agent from asking the user's web proxy for our loopback address."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        exempt = f"{exempt},{_HOST}" if exempt else _HOST
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def _window_text(model: Model) -> str:
    if model.window:
        return f"has a window of {model.window:,} tokens"
    if model.ceiling and model.verified:
        return f"takes prompts of up to {model.ceiling:,} tokens"
    return "does not report its window, so only a refusal can start a trim"


def _summary(events: Iterable[Json]) -> list[str]:
    """What the log says of the agent's run: its trims, and each warning once."""
    requests = 0
    trims = []
    warnings: dict[str, None] = {}
    for event in events:
        if event["event"] == "trimmed":
            trims.append(event)
        elif event["event"] == "request":
            requests += "model" in event
            if "error" in event:
                warnings[f"a request failed: {event['error']}"] = None
        elif event["level"] in ("warning", "error"):
            warnings[event["event"]] = None

    if trims:
        largest = max(trims, key=lambda trim: trim["before"])
        outcome = (
            f"trimmed {len(trims)} of {requests} requests. The largest went from "
            f"{largest['before']:,} to {largest['after']:,} tokens."
        )
    else:
        outcome = "nothing was trimmed."
    return [outcome, *map(shown, list(warnings)[:_MOST_WARNINGS])]
