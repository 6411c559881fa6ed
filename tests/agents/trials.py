"""What is tried with each real agent. `isolated` runs one trial, and gives its findings."""

import asyncio
import functools
import json
import pkgutil
import subprocess
import sys

import psutil

from scripts.llama import CACHE
from tests.agents import model, task, wire
from tests.agents.backend import LongWinded, Puppet
from tests.agents.desk import desk_for
from tests.agents.drivers import NOTE
from tests.support.conversations import code, prose
from tests.support.namespace import LOOPBACK_ONLY
from tests.support.servers import COMMAND, ROOT


async def give_task(desk, command, backend):
    """Type all of the task's turns, and return the agent's exit codes."""
    if desk.driver.needs_terminal:
        return [await desk.converse(command, task.turns(), backend)]
    starts = desk.driver.invocations(task.TURN_ENDS)
    return [await desk.start([*command, *words], typed) for words, typed in starts]


async def whole_task(agent, window, way, lines=task.LINES, family="strict"):
    """With no proxy, most agents' own requests need a template that has no rules."""
    async with desk_for(agent, window, lines, "lenient" if way == "no-proxy" else family) as desk:
        backend = await desk.start_backend()
        command = await desk.set_up(way, backend)
        codes = await give_task(desk, command, backend)
        reads = [step for step in backend.steps if isinstance(step, model.Read)]
        edits = [step for step in backend.steps if isinstance(step, model.Edit)]
        wrong = task.wrong_files(desk.driver.work, lines)
        return {
            "finished": not wrong,
            "exit_codes": codes,
            "wrong_files": len(wrong),
            "steps": len(reads) + len(edits),
            "repeated_reads": len(reads) - len(set(reads)),
            "repeated_edits": len(edits) - len({edit.part for edit in edits}),
            "summaries": backend.summaries,
            "refusals": backend.refusals,
            "backend_errors": backend.errors[:2],
            "texts_lost": backend.lost[:2],
            "output": desk.output,
        }


async def other_client(client, window, lines, declared):
    """The task in one turn, with a client that is set up by hand and told the window `declared`."""
    async with desk_for(client, window, lines) as desk:
        desk.environment["PATH"] += f":{CACHE / client / 'bin'}"
        backend = await desk.start_backend()
        command = await desk.set_up("by-hand", backend, window=declared)
        code = await desk.take_turn(command, task.turn(1, task.PARTS[-1]), False, backend)
        longest = max(desk.recorder.sends, key=lambda call: len(call.body))
        reads = [step for step in backend.steps if isinstance(step, model.Read)]
        return {
            "finished": not task.wrong_files(desk.driver.work, lines, has_rule=False),
            "exit_codes": [code],
            "history": await backend.size_of(wire.as_chat("completions", longest.json)),
            "repeated_reads": len(reads) - len(set(reads)),
            "summaries": backend.summaries,
            "backend_errors": backend.errors[:2],
            "texts_lost": backend.lost[:2],
            "output": desk.output,
        }


async def first_and_last_request(agent):
    """The task's first and last request, as the agent sends them with the settings that we give."""
    async with desk_for(agent, 32768) as desk:
        backend = await desk.start_backend()
        await give_task(desk, await desk.set_up("recorded", backend), backend)
        sent = [(call.path, call.json) for call in desk.recorder.sends]
        work = [
            each for each in sent if backend.is_work(wire.as_chat(wire.api_of(each[0]), each[1]))
        ]
        return {"requests": [work[0], work[-1]], "output": desk.output}


async def beside_own_settings(agent, name="tiny"):
    """Three turns of one conversation: with the user's own provider, under `run`, and as before."""
    async with desk_for(agent, 32768, lines=10, family="lenient") as desk:
        theirs, ours = await desk.start_backend(), await desk.start_backend()
        desk.point_at(theirs.url, "their-key")
        plain = [desk.driver.program]
        run = [COMMAND, "run", "--backend", ours.url, "--model", name, "--api-key", "our-key"]
        first, second, third = task.turns((1, 2, 3))

        codes = [await desk.take_turn(plain, first, False, theirs)]
        before = {path: path.read_bytes() for path in desk.settings_files}
        sent_before, running = len(theirs.sends), _processes()
        codes.append(await desk.take_turn([*run, agent, "--"], second, True, ours))
        changed = [path.name for path in before if path.read_bytes() != before[path]]
        bypassed = len(theirs.sends) - sent_before
        kept_key = [
            path.name
            for path in desk.home.rglob("*")
            if path.is_file() and b"our-key" in path.read_bytes()
        ]
        left_running = [each.name() for each in _processes() - running]
        codes.append(await desk.take_turn([*plain, *desk.driver.own_model], third, True, theirs))

        keys = {
            call.headers[header].removeprefix("Bearer ")
            for call in ours.sends
            for header in ("Authorization", "X-Api-Key")
            if header in call.headers
        }
        return {
            "exit_codes": codes,
            "history_applied": bool(ours.prompts) and task.TASK in ours.prompts[0],
            "settings_applied": bool(ours.prompts) and NOTE in ours.prompts[0],
            "changed_files": changed,
            "files_with_key": kept_key,
            "bypassed": bypassed,
            "left_running": left_running,
            "keys_sent": sorted(keys),
            "models_asked_for": sorted({call.json["model"] for call in ours.sends}),
            "wrong_files": task.wrong_files(desk.driver.work, 10, parts=(1, 2, 3)),
            "output": desk.output,
        }


async def two_conversations(agent):
    """The system prompts of two conversations, under a name for which Claude Code adds notes."""
    async with desk_for(agent, 32768, lines=10) as desk:
        backend = await desk.start_backend()
        run = [COMMAND, "run", "--backend", backend.url, "--model", "claude-opus-5", agent, "--"]
        for turn in (task.turn(1, 1), f"Please be quick about it. {task.turn(1, 2)}"):
            await desk.take_turn(run, turn, False, backend)
        systems = {
            json.dumps(call.json["system"]) for call in backend.sends if "system" in call.json
        }
        notes = sum("tokens left" in prompt for prompt in backend.prompts)
        return {"system_prompts": len(systems), "notes": notes, "output": desk.output}


async def three_files(agent):
    """It reads three files of 300 lines, and then the first again."""
    async with desk_for(agent, 32768) as desk:
        work, parts = desk.driver.work, (1, 2, 3)
        texts = [code(300, part) for part in parts]
        for part, text in zip(parts, texts, strict=True):
            (work / task.name(part)).write_text(text)
        backend = await desk.start_backend(Puppet)
        backend.plan = [desk.driver.read(model.Read(part))[1] for part in (*parts, 1)]
        await desk.take_turn(await desk.set_up("run", backend), "Read them.", False, backend)
        lines = "\n".join(texts).splitlines()
        seen = [sum(line in prompt for line in lines) for prompt in backend.prompts[-2:]]
        return {"lines_seen": seen, "output": desk.output}


async def first_turn(agent, window):
    async with desk_for(agent, window, lines=10) as desk:
        backend = await desk.start_backend()
        code = await desk.take_turn(
            await desk.set_up("run", backend), task.turn(1, 1), False, backend
        )
        return {"exit_code": code, "answered": len(backend.steps), "output": desk.output}


async def large_file(agent, window):
    """aider is given one file of 60 KB, which is a little more than fits."""
    async with desk_for(agent, window) as desk:
        lines = [f"note {n}: {prose(12, n)}" for n in range(1000)]
        text = "\n".join(lines)[:60_000].rpartition("\n")[0]
        (desk.driver.work / "large.txt").write_text(text + "\n")
        backend = await desk.start_backend()
        command = await desk.set_up("run", backend)
        code = await desk.start([*command, "large.txt", "--message", "Fix the spelling."])
        shown = backend.prompts[0].partition("large.txt\n```\n")[2].partition("\n```")[0]
        theirs = set(text.splitlines())
        return {
            "exit_code": code,
            "share_seen": len(theirs & set(shown.splitlines())) / len(theirs),
            "other_lines": [line for line in shown.splitlines() if line and line not in theirs],
            "output": desk.output,
        }


async def cut_call(agent, window, way):
    """The call is cut in the second turn. The third shows whether the session can be resumed."""
    async with desk_for(agent, window, family="lenient" if way == "no-proxy" else "strict") as desk:
        backend = await desk.start_backend(LongWinded)
        command = await desk.set_up(way, backend)
        starts = desk.driver.invocations((4, 10, 11))
        return {
            "exit_codes": [await desk.start([*command, *words]) for words, _ in starts],
            "finished": not task.wrong_files(desk.driver.work, parts=range(1, 12)),
            "calls_cut": backend.calls_cut,
            "backend_errors": backend.errors[:2],
            "output": desk.output,
        }


def _processes():
    """Those of this trial's namespace."""
    return {each for each in psutil.process_iter() if each.status() != psutil.STATUS_ZOMBIE}


def isolated(trial, *arguments):
    """Run a trial with no network but loopback. Whatever it leaves running ends with it."""
    own_processes = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    name = f"{trial.__module__}:{trial.__name__}"
    python = [sys.executable, "-m", __spec__.name, name, json.dumps(arguments)]
    command = [*LOOPBACK_ONLY, *own_processes, *python]
    return json.loads(subprocess.check_output(command, cwd=ROOT, timeout=1500))


@functools.cache
def tried(trial, *arguments):
    """Its findings, which are also printed for `-rP`."""
    found = isolated(trial, *arguments)
    found["output"] = found["output"][-1500:]
    print(*arguments, {name: found[name] for name in found if name not in ("output", "requests")})
    return found


if __name__ == "__main__":
    trial = pkgutil.resolve_name(sys.argv[1])
    print(json.dumps(asyncio.run(trial(*json.loads(sys.argv[2])))))
