"""Record real agents' system prompts and tools: `.venv/bin/python -m tests.bench.openings FOLDER`.

`loss` needs them. Each agent runs once, with a clean home folder and 1,000 tokens of project notes.
Its first request is written in OpenAI's chat form. The texts are the agents' makers', so commit
none of these files.
"""

import json
import sys
from pathlib import Path

from tests.agents import install, wire
from tests.agents.backend import Puppet
from tests.agents.desk import desk_for
from tests.agents.trials import isolated
from tests.bench.runs import TASK

AGENTS = ("claude-code", "codex", "opencode", "pi")
NOTES = "# House rules\n\n" + "".join(
    f"- Rule {n}: changes to part {n} need a test beside them, and a line in its own notes.\n"
    for n in range(45)
)


async def opening_of(agent):
    async with desk_for(agent, 131072, lines=10, family="lenient") as desk:
        notes = desk.driver.work / ("CLAUDE.md" if agent == "claude-code" else "AGENTS.md")
        notes.write_text(NOTES)
        backend = await desk.start_backend(Puppet)
        await desk.take_turn(await desk.set_up("no-proxy", backend), TASK, False, backend)
        first = next(call for call in backend.sends if call.json.get("tools"))
        chat = wire.as_chat(wire.api_of(first.path), first.json)
        for message in chat["messages"]:
            before, task, after = message["content"].partition(TASK)
            texts = (text for text in (before, task, after) if text.strip('"\n '))
            message["content"] = [{"type": "text", "text": text} for text in texts]
        return chat


def main(folder):
    install.install()
    folder.mkdir(parents=True, exist_ok=True)
    for agent in AGENTS:
        found = isolated(opening_of, agent)
        opening = {key: found[key] for key in ("messages", "tools")}
        (folder / f"{agent}.json").write_text(json.dumps(opening))


if __name__ == "__main__":
    from tests.bench import openings  # under the name by which a trial is found

    openings.main(Path(sys.argv[1]))
