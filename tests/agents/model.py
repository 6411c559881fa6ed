"""A scripted model that acts on its prompt alone. It remembers nothing and sees no file.

It edits a file only while every line of that file and of its source is in view, and otherwise
reads them again. It obeys the rule only while it can see it. It does again any edit of which it
sees no record. Asked for a summary, it writes a faultless one of what it was shown.
"""

import re
from dataclasses import dataclass

from tests.agents import task

FINISHED = "That is all done."
LOST = "I do not know what you want."

# A call, a line of a record or a line of a summary, that names an edit and then its file.
_EDIT = re.compile(r"\b(?:edit|editor|edited|patch|sed)\b[^\n]*?part_(\d\d)\.py", re.IGNORECASE)
# After its own summary, Qwen Code refuses to edit a file whose read it has kept in the prompt.
_REFUSED = re.compile(r"part_(\d\d)\.py has not been read")


@dataclass(frozen=True)
class Read:
    part: int


@dataclass(frozen=True)
class Edit:
    part: int
    line: str  # to go above the file's last line
    text: str  # the whole file as it was seen

    @property
    def old(self):
        return task.last_line(self.part)

    @property
    def new(self):
        return f"{self.line}\n{self.old}"


def next_step(prompt):
    """A `Read`, an `Edit`, or the text that ends the turn."""
    goal = _goal(prompt)
    if task.TASK not in prompt or not goal:
        return LOST
    done = _edited(prompt)
    part = next((part for part in range(1, goal + 1) if part not in done), None)
    if part is None:
        return FINISHED
    source = task.source_of(part)
    for needed in (source, part):
        if text_in_view(prompt[_refused_at(prompt, needed) :], needed) is None:
            return Read(needed)
    ending = " # checked" if task.RULE in prompt else ""
    return Edit(part, f"copied = {_seed(prompt, source)}{ending}", text_in_view(prompt, part))


def summary(prompt):
    lines = [sentence for sentence in (task.TASK, task.RULE) if sentence in prompt]
    lines += [f"Edited {task.name(part)}" for part in sorted(_edited(prompt))]
    if goal := _goal(prompt):
        lines.append(f"Work up to part {goal}.")
    return "\n".join(lines) or "Nothing yet."


def text_in_view(prompt, part):
    """The file as the prompt shows it, or None if any line of it is missing."""
    header = re.search(rf"# part {part:02} has (\d+) values", prompt)
    values = values_in_view(prompt, part)
    seed = _seed(prompt, part)
    if not (header and seed and len(values) == int(header[1])):
        return None
    values.insert(len(values) // 2, f"seed_{part:02} = {seed}")
    return "\n".join([header[0], *values, task.last_line(part), ""])


def values_in_view(prompt, part):
    return sorted(set(re.findall(rf"p{part:02}_\d+ = \w+\([\w, ]+\)", prompt)))


def _seed(prompt, part):
    found = re.search(rf"seed_{part:02} = (\d{{6}})", prompt)
    return found and found[1]


def _goal(prompt):
    return max(map(int, re.findall(r"Work up to part (\d+)\.", prompt)), default=0)


def _edited(prompt):
    edits = ((int(found[1]), found.start()) for found in _EDIT.finditer(prompt))
    return {part for part, at in edits if at >= _refused_at(prompt, part)}


def _refused_at(prompt, part):
    refusals = (found.end() for found in _REFUSED.finditer(prompt) if int(found[1]) == part)
    return max(refusals, default=0)
