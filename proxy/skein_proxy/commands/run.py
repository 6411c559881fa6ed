"""`skein-proxy run`: a proxy that lives as long as the one agent that it starts."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

from structlog.typing import FilteringBoundLogger

from skein_proxy import app
from skein_proxy.commands import CommandFailed, discovery, tell, terminal
from skein_proxy.commands.agents import AGENTS
from skein_proxy.commands.agents.base import KEY_VARIABLE, Launch, ModelFacts
from skein_proxy.commands.proxy_client import choose, connected
from skein_proxy.logs import silent_logger
from skein_proxy.settings import Settings
from skein_proxy.status.activity import Activity
from skein_proxy.status.tally import Tally
from skein_proxy.system import programs, shell

_HOST = "127.0.0.1"
_PORTS = (8091, 8092, 8093, 0)  # the first that is free, so that a bookmark of the page holds
_COMMAND = "skein-proxy"


class Order(NamedTuple):
    """What the command line asks for, beside the settings."""

    agent: str
    arguments: list[str]  # the agent's own
    model: str | None
    key: str | None
    has_port: bool  # otherwise the port in the settings is the serving proxy's
    flags: list[str]  # those to give again on resuming, but for the backend and the model


async def run(settings: Settings, order: Order) -> int:
    """Gives the agent's exit code."""
    description = AGENTS[order.agent]
    program = programs.find(description.program)
    if program is None:
        raise CommandFailed(
            f"{description.program} is not on PATH. Install it with: {description.install}"
        )

    # Once the agent has gone, no reply is worth waiting for.
    own = {"host": _HOST, "shutdown_seconds": 0}
    if "slim_tools" not in settings.model_fields_set:
        own["slim_tools"] = "always"  # so that the server reads one short opening, and only once
    settings = settings.model_copy(update=own)
    ports = (
        [settings.port] if order.has_port else [p for p in _PORTS if p != settings.port or not p]
    )
    log = silent_logger()
    activity = Activity(log, settings.inspect)
    with tempfile.TemporaryDirectory(prefix="skein-proxy-", ignore_cleanup_errors=True) as folder:
        settings = await discovery.with_backend(settings, log, tell)
        async with _proxy(settings, log, activity, ports) as url:
            model = await _ready_model(url, order.model, order.key)
            agent = description(url, model, order.key, order.arguments)
            launch = agent.launch(Path(folder))
            warnings = [*agent.warnings(for_run=True), *launch.warnings, *activity.tally.warnings]
            activity.tally = tally = Tally()  # of what the agent asks
            tell(f"{model.name} at {settings.backend} {_window_text(model)}.")
            tell(f"see what the model sees at {url}/_proxy/ while {agent.name} runs.")
            for warning in warnings:
                tell(warning)
            await terminal.let_read(warnings, agent.name)
            began = time.time()
            code = await _run_agent([program, *launch.arguments, *order.arguments], launch)

    lines = [_trims(tally), *(each for each in tally.warnings if each not in warnings)]
    if tally.requests and (resuming := agent.resuming(began)):
        lines.append(_how_to_resume(order, settings.backend, model.name, resuming))
    with contextlib.suppress(OSError):  # the terminal may have been closed
        for line in lines:
            tell(line)
    return code


@contextlib.asynccontextmanager
async def _proxy(
    settings: Settings, log: FilteringBoundLogger, activity: Activity, ports: Sequence[int]
) -> AsyncIterator[str]:
    """Serve on the first of these ports that is free, and yield the address."""
    async with contextlib.AsyncExitStack() as stack:
        for wanted in ports:
            running = app.running(settings.model_copy(update={"port": wanted}), log, activity)
            try:
                port = await stack.enter_async_context(running)
                break
            except OSError:  # it is taken, or the system has reserved it
                if wanted == ports[-1]:
                    raise
        yield f"http://{_HOST}:{port}"


async def _ready_model(url: str, name: str | None, key: str | None) -> ModelFacts:
    """The model to use, woken if that is what it takes to learn its window."""
    async with connected(url, key) as proxy:
        listed = await proxy.listed()
        model = await proxy.model(name or await choose(list(listed)), listed)
        # A name that is not listed may be an alias or a slip. Only a request tells which.
        if not (model.window and model.verified and model.name in listed):
            tell(f"waking {model.name} to learn its window ...")
            await proxy.wake(model.name)
            model = await proxy.model(model.name, listed)
        return model


async def _run_agent(command: list[str], launch: Launch) -> int:
    changed = {**os.environ, **launch.environment, **_no_web_proxy()}
    environment = {name: value for name, value in changed.items() if value is not None}
    try:
        return await programs.run_in_foreground(command, environment)
    except OSError as error:
        raise CommandFailed(f"cannot start {command[0]}: {error.strerror}") from None


def _no_web_proxy() -> dict[str, str]:
    """Variables that keep the agent from asking the user's web proxy for our loopback address."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        exempt = f"{exempt},{_HOST}" if exempt else _HOST
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def _trims(tally: Tally) -> str:
    if tally.largest is None:
        return "only the tools were shortened." if tally.has_slimmed else "nothing was trimmed."
    return (
        f"trimmed {tally.trims} of {tally.requests} requests. The largest went from "
        f"{tally.largest.before:,} to {tally.largest.after:,} tokens."
    )


def _window_text(model: ModelFacts) -> str:
    if model.is_capped:
        return f"is held to a window of {model.window:,} tokens by max_window"
    if model.window:
        return f"has a window of {model.window:,} tokens"
    if model.ceiling and model.verified:
        return f"takes prompts of up to {model.ceiling:,} tokens"
    refusal = "" if model.is_unprotected else ", so only a refusal can start a trim"
    return f"does not report its window{refusal}"


def _how_to_resume(order: Order, backend: str, model: str, resuming: list[str]) -> str:
    """The command that an agent itself prints would send the conversation to its usual provider."""
    us = [_COMMAND] if programs.find(_COMMAND) else [sys.executable, "-m", "skein_proxy"]
    flags = [f"--backend={backend}", f"--model={model}", *order.flags]
    command = shell.command([*us, "run", *flags, order.agent, "--", *resuming])
    has_key = order.key in (None, os.environ.get(KEY_VARIABLE, "").strip())
    return f"to resume locally, {'' if has_key else f'set {KEY_VARIABLE} and '}run: {command}"
