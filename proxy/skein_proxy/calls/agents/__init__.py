"""One file for each agent: its tools, its arguments, its envelope and its wordings.

A new agent is one file here that defines `AGENT`. tests/calls holds each to its recording.
"""

import importlib
import pkgutil

from skein_proxy.calls.agent import Agent

AGENTS: tuple[Agent, ...] = tuple(
    importlib.import_module(f"{__name__}.{module.name}").AGENT
    for module in pkgutil.iter_modules(__path__)
)
