"""What the model was told to do stays in view. The window is 8k, and ordinary steps follow."""

import json
import re

import pytest

from skein_proxy.trim import markers
from tests.support.conversations import assistant, code, opening, prose, step, user
from tests.support.trimming import APIS, send

pytestmark = pytest.mark.parametrize("api", APIS)

CEILING = 7168
RULES = ["Never push to main.", "Never edit generated files.", "Never skip the changelog."]


def paragraphs(count, seed):
    return "\n\n".join(prose(26, seed + n).replace("\n", "") for n in range(count))


def later(api, *messages, said=None, count=40):
    ordinary = (
        step(n, code(30, n), content=said or f"In `module_{n}`, {prose(12, n)}.")
        for n in range(100, 100 + count)
    )
    sent = send([*messages, *(message for each in ordinary for message in each)], CEILING, api=api)
    assert len(sent.calls) < count
    return sent


def plan_of(ticked):
    tasks = (
        f"## Task {n}: part {n}\n\n- [{'x' if n <= ticked else ' '}] Build widget_{n} for the "
        f"server.\n\n{paragraphs(5, n * 10)}\n\n```python\n{code(8, n)}\n```"
        for n in range(1, 13)
    )
    return "# Plan\n\n" + "\n\n".join(tasks)


SKILL = (
    f"# Release\n\n{paragraphs(30, 1)}\n\n## Constraints\n\n"
    + "\n".join(f"- {rule}" for rule in RULES)
    + f"\n\n## Examples\n\n{paragraphs(30, 50)}"
)


@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_long_skill_keeps_its_rules_under_their_heading_and_in_its_role(api, role):
    loading = {"tool": "Skill", "arguments": {"skill": "release"}}
    messages = step(1, SKILL, **loading)
    if role == "user":
        messages = step(1, "Launching skill: release", **loading)
        messages += [user(f"Base directory for this skill: /skills/release\n\n{SKILL}")]
    messages += [*step(2, "ok"), assistant("Ready."), user("Go on."), *step(3, "ok")]
    said = later(api, *opening(), *messages, user("Be quick.")).said_by(role)
    assert "## Constraints\n\n" + "\n".join(f"- {rule}" for rule in RULES) in said
    assert SKILL not in said


@pytest.mark.parametrize("told_by", ["ticks", "words"])
def test_a_long_plan_keeps_the_task_in_hand_and_the_next(api, told_by):
    read = step(1, plan_of(0), arguments={"path": "docs/plan.md"})
    messages = [user("Execute the plan in docs/plan.md."), *read]
    for n in range(1, 7) if told_by == "ticks" else ():
        old = f"- [ ] Build widget_{n} for"
        tick = {"path": "docs/plan.md", "old": old, "new": old.replace("[ ]", "[x]")}
        messages += step(10 + n, "ok", tool="edit", arguments=tick)
    said = later(api, *messages, said="Still on Task 7." * (told_by == "words")).said_by("tool")
    assert all(f"- [ ] Build widget_{n} for the server." in said for n in (7, 8))
    assert all(text in said for text in paragraphs(5, 70).split("\n\n"))
    assert told_by == "words" or "- [ ] Build widget_6" not in said
    lines = plan_of(0).split("\n")
    gaps = re.findall(r"\[\.\.\. lines \d+-(\d+) \.\.\.\]\n  (## .*)", said)
    assert gaps and all(lines[int(last)] == heading for last, heading in gaps)


def test_a_page_that_gives_orders_is_no_order(api):
    page = step(1, SKILL, tool="webfetch", arguments={"url": "https://example.org/plan.md"})
    assert RULES[0] not in later(api, user("Look at plan.md."), *page, count=120).text


def test_the_to_do_list_is_one_current_list(api):
    messages = opening()
    for n in range(1, 9):
        task = {"subject": f"Port part {n}", "description": prose(20, n)}
        result = f"Task #{n} created successfully: Port part {n}"
        messages += step(n, result, tool="TaskCreate", arguments=task)
    for n, status in ((1, "in_progress"), (1, "completed"), (2, "in_progress")):
        update = {"taskId": str(n), "status": status}
        messages += step(20 + len(messages), "Updated", tool="TaskUpdate", arguments=update)
    listed = later(api, *messages).text.partition(markers.TO_DO)[2]
    states = re.findall(r"^  \d\. \((\w+)\) Port part \d", listed, re.MULTILINE)
    assert states == ["completed", "in_progress", *["pending"] * 6]


def test_a_mode_that_has_ended_goes_and_its_plan_stays_once(api):
    rules = f"<system-reminder>\nPlan mode is active. {paragraphs(20, 1)}\n</system-reminder>"
    plan = f"# Plan\n\nMove the limiter into `Gate`.\n\n{paragraphs(8, 90)}"
    asked = user([{"type": "text", "text": text} for text in (rules, "Plan the port.")])
    written = {"file_path": "/home/a/.claude/plans/port.md", "content": plan}
    messages = [asked, *step(0, "src")]
    messages += step(1, "File created successfully at: port.md", tool="Write", arguments=written)
    assert rules in later(api, *messages).text
    approved = f"User has approved your plan. You can now start.\n\n## Approved Plan:\n{plan}"
    messages += step(2, approved, tool="ExitPlanMode", arguments={"plan": plan})
    sent = later(api, *messages)
    assert "Plan mode is active" not in sent.text
    assert json.dumps(sent.messages).count("Move the limiter into") == 1
    assert sent.text.count("You said: In `module_") > 20


def test_a_request_that_points_at_an_item_has_that_item_in_view(api):
    items = [f"{n}. Rework {prose(40, n)}".replace("\n", "") for n in range(1, 9)]
    messages = [*opening(), assistant("Hm?"), user("List them."), assistant("\n".join(items))]
    for n in range(20):
        edit = {"path": "a.py", "new": f"x = {n}"}
        messages += [user("Next."), *step(n, code(60, n), content=f"`a_{n}` is {prose(60, n)}.")]
        messages += [*step(50 + n, "ok", tool="edit", arguments=edit), assistant("Done.")]
    assert items[4] not in send([*messages, user("Thanks.")], CEILING, api=api).text
    assert items[4] in send([*messages, user("now do 5")], CEILING, api=api).text
    assert items[4] in later(api, *messages, user("now do 5")).text


@pytest.mark.parametrize("is_file", [False, True])
def test_an_old_paste_of_prose_gives_way_to_the_last_replies_but_a_file_does_not(api, is_file):
    paste, script = code(300, 1) if is_file else prose(4000), f"```python\n{code(50, 2)}\n```"
    messages = [user(paste)]
    for n in range(9):
        messages += [assistant(prose(60, n)), user(f"Tell me more about point {n}.")]
    messages += [
        assistant(script),
        user("Why the loop?"),
        assistant("To retry."),
        user("Add a flag."),
    ]
    sent = send(messages, CEILING, api=api)
    assert sent.trim.changes
    assert (paste if is_file else script) in sent.text


@pytest.mark.parametrize("limit", range(1500, 4000, 250))
def test_a_lead_in_and_its_list_go_or_stay_together(api, limit):
    lead_in = "- Consumers can override `DEFAULT_2` with:"
    options = "\n".join(f"  - {prose(12, n)}" for n in range(3))
    reply = f"{paragraphs(20, 1)}\n\n{lead_in}\n{options}\n- The `cache_9` is unrelated.\n\nDone."
    messages = [*opening(), assistant("Hm?"), user("Explain."), assistant(reply)]
    for n in range(30):
        messages += [user(f"And {n}?"), assistant(prose(100, n))]
    said = send([*messages, user("Thanks.")], limit, api=api).said_by("assistant")
    assert lead_in not in said or f"{lead_in}\n  - " in said
