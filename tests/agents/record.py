"""Record how real agents word their results: `.venv/bin/python -m tests.agents.record [AGENT...]`.

Each agent makes the calls in `errands`, in a scratch folder. The recording has its messages from
the first call on, and what really happened at each: which files changed on the disk, and the exit
code that the same command gave in a copy of the folder. tests/calls holds `calls/` to these.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.agents import errands, install, model
from tests.agents.backend import ScriptedBackend
from tests.agents.desk import desk_for
from tests.agents.trials import isolated
from tests.support.servers import ROOT

FOLDER = ROOT / "tests/calls/recordings"
HOME = "/home/user"  # stands for the scratch home
TASK = "Run the errands."

_COMMAND_SECONDS = 4


class Errander(ScriptedBackend):
    """Makes the calls in `plan`, and notes what each did once the next request shows it is over."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.plan, self.truths, self.last_request = [], [], None
        self._before = None

    def _act(self, chat, prompt):
        asked = [each["content"] for each in chat["messages"] if each["role"] == "user"]
        if not any(TASK in text for text in asked) or not self.is_work(chat):
            return errands.REPORT, None
        self.last_request = self.sends[-1]
        now = files_in(self.driver.work)
        if self._before is not None:
            self.truths[-1]["changed"] = differences(self._before, now)
        step, self._before = self.plan.pop(0) if self.plan else None, None
        if step is None:
            return self.driver.finish(model.FINISHED, chat)
        if callable(step):
            step = step(
                [each["content"] for each in chat["messages"] if each["role"] == "tool"][-1]
            )
        self._before = now
        self.truths.append({"files": now} | (tried_in_a_copy(self.driver.work, step) or {}))
        return (step, None) if isinstance(step, str) else ("", step)


def files_in(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    named = {str(path.relative_to(folder)): path for path in paths}
    return {
        name: path.read_text() for name, path in named.items() if not name.startswith((".", "_"))
    }


def differences(before, after):
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


def tried_in_a_copy(folder, step):
    """A command's exit code, which is None if it ran on, and what it would change."""
    given = {} if isinstance(step, str) else step[1]
    command = given.get("command") or given.get("cmd") or " && ".join(given.get("commands", ()))
    if not command or command.startswith("apply_patch"):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "work"))
        shell = ["timeout", "--signal=KILL", str(_COMMAND_SECONDS), "bash", "-c", command]
        quiet = subprocess.DEVNULL
        code = subprocess.run(shell, cwd=copy, stdout=quiet, stderr=quiet).returncode
        would_change = differences(files_in(folder), files_in(copy))
        return {"exit_code": code if code >= 0 else None, "would_change": would_change}


async def session(agent, number):
    async with desk_for(agent, 131072, family="lenient") as desk:
        work = desk.driver.work
        for path in work.glob("*.py"):
            path.unlink()
        for name, text in errands.FILES.items():
            (work / name).parent.mkdir(exist_ok=True)
            (work / name).write_text(text)
        for command in (["add", "-A"], ["commit", "-qm", "Errands"]):
            subprocess.run(["git", *command], cwd=work, env=desk.environment, check=True)
        flags, settings, plan = list(errands.ERRANDS[agent](work).sessions())[number]
        desk.merge(settings)
        backend = await desk.start_backend(Errander)
        command, backend.plan = await desk.set_up("run", backend), list(plan)
        await desk.start(*command_line(agent, command, flags, turns=len(plan) + 1))
        assert not backend.plan, desk.output[-3000:]
        body = backend.last_request.json
        messages = body.get("messages") or body["input"]
        task = next(at for at, each in enumerate(messages) if TASK in json.dumps(each))
        first = next(at for at in range(task, len(messages)) if is_models(messages[at]))
        recorded = {
            "path": backend.last_request.path.partition("?")[0],
            "messages": messages[first:],
            "truths": backend.truths,
        }
        return json.loads(
            json.dumps(recorded)
            .replace(str(desk.home)[1:], HOME[1:])
            .replace(desk.home.name, "user")
        )


def command_line(agent, command, flags, turns):
    """The arguments and the standard input."""
    if agent == "aider":
        return [*command, *flags], f"{TASK}\n" * turns + "/exit\n"
    if agent == "hermes":
        return [*command, "chat", *flags, "--quiet", "--query", TASK], ""
    words = {"opencode": ["run"], "codex": ["exec"], "cline": []}.get(agent, ["-p"])
    is_first = agent in ("opencode", "codex")
    return [*command, *(words + flags if is_first else flags + words), TASK], ""


def is_models(message):
    return message.get("role") == "assistant" or message.get("type") == "function_call"


def main(agents):
    install.install()
    for agent in agents:
        count = len(list(errands.ERRANDS[agent](Path(HOME)).sessions()))
        sessions = [isolated(session, agent, number) for number in range(count)]
        start = sessions[0]["truths"][0]["files"]
        for truth in (truth for each in sessions for truth in each["truths"]):
            truth["files"] = differences(start, truth["files"])
        text = json.dumps({"files": start, "sessions": sessions}, indent=1, ensure_ascii=False)
        (FOLDER / f"{agent}.json").write_text(text + "\n")


if __name__ == "__main__":
    from tests.agents import record  # under the name by which a trial is found

    record.main(sys.argv[1:] or errands.ERRANDS)
