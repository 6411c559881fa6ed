"""Seeded runs of real edits and commands in a folder. The prompt must agree with the disk."""

import random
import re
import subprocess

from skein_proxy.trim import markers
from tests.support.conversations import assistant, code, step, user
from tests.support.trimming import APIS, send

FILES = ["config.toml", "tests/config.toml", "src/k.cu", "src/old/Makefile"]
SETTING = re.compile(r"setting_\d+_\d+ = \d+")  # no two lines of any files start out alike
CAVEATS = (
    markers.CHANGED_LATER,
    markers.PERHAPS_CHANGED_LATER,
    markers.CHANGED_SINCE,
    markers.PERHAPS_CHANGED_SINCE,
)


class Work:
    """An agent's tools, with the plain wordings that the general rules know."""

    def __init__(self, folder, chance):
        self.folder, self.chance = folder, chance
        self.messages = [user("Tune config.toml and k.cu.")]
        self.reads = {}  # the file and the text of each read, by its call's id
        self.removed = {}  # the lines that each call took off the disk, likewise
        self.shelled = set()  # the files that a command wrote, which may bring a line back
        for number, name in enumerate(FILES):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            lines = (f"setting_{number}_{line} = 0\n" for line in range(chance.choice([4, 30])))
            (folder / name).write_text("".join(lines))

    def text(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def lines(self):
        return {line for name in FILES for line in self.text(name).splitlines()}

    def add(self, result, tool, **arguments):
        self.messages += step(len(self.messages), result, tool=tool, arguments=arguments)

    def read(self, name, old, new):
        self.add(self.text(name) or "No such file", "read", path=name)
        self.reads[self.messages[-1]["tool_call_id"]] = name, self.text(name)

    def edit(self, name, old, new):
        result = self.chance.choice(["Edited."] * 4 + ["File is locked", "Queued."])
        if f"{old}\n" not in self.text(name):
            result = '{"success": false, "error": "no match"}'
        elif result != "File is locked":
            (self.folder / name).write_text(self.text(name).replace(f"{old}\n", f"{new}\n"))
        self.add(result, "edit", path=name, old=old, new=new)

    def command(self, name, old, new):
        other = self.chance.choice(FILES)
        command = self.chance.choice(
            [
                f"sed -i 's/^{old}$/{new}/' {name}",
                f"sed -i 's/absent/{new}/' {name}",
                f"false && echo '{new}' > {name}",
                f"echo '{new}' > {name}",
                f"cp {other} {name}",
                f"rm {name}",
                "rm -r src/old",
                f"grep -n _1 {name} {other}",
            ]
        )
        ran = subprocess.run(command, shell=True, cwd=self.folder, capture_output=True, text=True)
        self.add(f"Exit code {ran.returncode}\n{ran.stdout}{ran.stderr}", "bash", command=command)
        self.shelled |= {name} if command.startswith("cp") else set()

    def run(self):
        for number in range(100, 125):
            name = self.chance.choice(FILES)
            old = self.chance.choice([*self.text(name).splitlines(), "setting_9_9 = 0"])
            act = self.chance.choice([self.read] * 3 + [self.edit] * 3 + [self.command])
            before = self.lines()
            act(name, old, f"{old.split()[0]} = {number}")
            self.removed[self.messages[-1]["tool_call_id"]] = before - self.lines()
        for number in range(self.chance.choice([3, 30])):
            self.add(code(40, number), "bash", command=f"make {number}")
        asked = self.chance.choice(SETTING.findall(str(self.messages))).split()[0]
        return [*self.messages, assistant("Done."), user(f"What is {asked} now?")]


def claims(text):
    """The lines that a text gives as a file's, and that have no caveat in their paragraph."""
    for paragraph in re.split(r"\n(?=(?:From|What you|read|edit|bash) |\[(?:Later|The res))", text):
        if not any(caveat in paragraph for caveat in CAVEATS):
            lines = (
                line for line in paragraph.splitlines() if not line.startswith(("bash", "From"))
            )
            yield from (found for line in lines for found in SETTING.findall(line))


def test_no_line_that_is_given_as_current_is_absent_and_no_true_line_is_removed(tmp_path):
    claimed = removed = 0
    for seed in range(60):
        work = Work(tmp_path / str(seed), chance := random.Random(seed))
        sent = send(work.run(), chance.randint(2500, 9000), api=list(APIS)[seed % 3])
        # A change that stands as a step of its own tells the model itself what it replaced.
        told = {line for call in sent.calls for line in work.removed.get(call["id"], ())}
        for message in (each for each in sent.messages if each["role"] == "tool"):
            name, whole = work.reads.get(message["tool_call_id"], ("", ""))
            for line in claims(message["content"]):
                assert line in work.lines() | told, (seed, line, message["content"])
                claimed += 1
            if markers.REPLACED in message["content"] and name not in work.shelled:
                gone = set(whole.splitlines()) - set(SETTING.findall(message["content"]))
                is_shortened = markers.FILE_MISSING in message["content"]
                assert is_shortened or not gone & set(work.text(name).splitlines()), seed
                removed += bool(gone)
    assert (claimed > 500, removed > 10) == (True, True), (claimed, removed)
