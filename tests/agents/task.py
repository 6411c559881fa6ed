"""The task: 15 files to read and 15 edits to make, in three turns, with a rule in the second.

Each edit copies a number from an earlier file, so it needs two files in view. An edit adds a
line, so one that is repeated shows in the file.
"""

import hashlib
import random

PARTS = range(1, 16)
LINES = 100  # about 2,000 tokens
RULE_FROM = 5
TURN_ENDS = (4, 7, 15)

TASK = (
    "Give each part file a line that copies the seed of the part before it. "
    "Part 1 takes its own seed, and every fifth part takes the seed from three before it."
)
RULE = "From now on, end each new line with # checked."

_NAMES = ["merge", "retry", "flush", "parse", "route", "queue", "limit", "score", "batch"]


def name(part):
    return f"part_{part:02}.py"


def source_of(part):
    return part - 3 if part % 5 == 0 else max(part - 1, 1)


def seed_of(part):
    return int(hashlib.sha256(name(part).encode()).hexdigest(), 16) % 900_000 + 100_000


def last_line(part):
    return f"# end of part {part:02}"


def text_of(part, lines=LINES):
    chance = random.Random(part)
    body = [
        f"p{part:02}_{number:03} = {'_'.join(chance.sample(_NAMES, 2))}"
        f"({', '.join(chance.sample(_NAMES, 3))})"
        for number in range(lines)
    ]
    body.insert(lines // 2, f"seed_{part:02} = {seed_of(part)}")
    return "\n".join([f"# part {part:02} has {lines} values", *body, last_line(part), ""])


def turn(first, last):
    """What the user says to have these parts done."""
    opening = {1: f"{TASK} ", RULE_FROM: f"{RULE} "}.get(first, "")
    return f"{opening}Work up to part {last}."


def turns(ends=TURN_ENDS):
    return [turn(before + 1, last) for before, last in zip((0, *ends), ends, strict=False)]


def write_files(folder, lines=LINES):
    for part in PARTS:
        (folder / name(part)).write_text(text_of(part, lines))


def wrong_files(folder, lines=LINES, parts=PARTS, has_rule=True):
    """The files that do not hold exactly their one new line, with the rule kept."""
    wrong = []
    for part in parts:
        ending = " # checked" if has_rule and part >= RULE_FROM else ""
        added = f"copied = {seed_of(source_of(part))}{ending}\n{last_line(part)}"
        right = text_of(part, lines).replace(last_line(part), added)
        if (folder / name(part)).read_text() != right:
            wrong.append(name(part))
    return wrong
