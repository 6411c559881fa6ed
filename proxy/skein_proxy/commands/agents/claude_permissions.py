"""Claude Code's auto mode, on a window that is too small for it.

Auto mode checks each command and sub-agent with a request of its own, and blocks the action when
that request fails. With the mode off, Claude Code asks the user.
"""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from skein_proxy.commands.agents.base import flag_values, project_folders
from skein_proxy.system import process

# The check's system prompt has 33,300 tokens, and the conversation and a reply come after it.
AUTO_MODE_FROM = 49_152
ASKING_FLAG = "--permission-mode=default"


def chosen_mode(arguments: Sequence[str]) -> str | None:
    """The mode that the user or their administrator has chosen, if we can see one."""
    if "--dangerously-skip-permissions" in arguments:
        return "bypassPermissions"
    if by_flag := flag_values(arguments, "--permission-mode"):
        return by_flag[-1]
    return next(filter(None, map(_mode_in, _settings(arguments))), None)


def without_auto_mode(arguments: Sequence[str]) -> str:
    """The flag that turns it off.

    The setting leaves every other mode alone, even one from a policy that we cannot read. But
    only the last `--settings` counts, so beside the user's own we have to name a mode.
    """
    if flag_values(arguments, "--settings"):
        return ASKING_FLAG
    return '--settings={"disableAutoMode":"disable"}'


def _settings(arguments: Sequence[str]) -> Iterator[Path | str]:
    """Each file of settings, or their text, with the one that wins first."""
    yield from sorted(process.CLAUDE_CODE_POLICY.glob("managed-settings.d/*.json"), reverse=True)
    yield process.CLAUDE_CODE_POLICY / "managed-settings.json"
    for given in flag_values(arguments, "--settings")[-1:]:
        yield given if given.lstrip().startswith("{") else Path(given)
    for folder in project_folders():
        yield folder / ".claude/settings.local.json"
        yield folder / ".claude/settings.json"
    yield Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")


def _mode_in(source: Path | str) -> str | None:
    """Like Claude Code, this accepts a byte order mark, and ignores a file with comments."""
    try:
        settings = json.loads(source.read_bytes() if isinstance(source, Path) else source)
        return str(settings["permissions"]["defaultMode"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
