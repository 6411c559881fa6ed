"""The search's answer, held against the body that was sent."""

import json
import random

import pytest

from skein_proxy.apis.prompt import peek
from skein_proxy.calls.paths import short_paths
from skein_proxy.fit.request import Attempt
from skein_proxy.http.record import Sight
from skein_proxy.status.search import Haystack, forms_sought
from skein_proxy.status.texts import Texts
from skein_proxy.trim.plan import plan
from skein_proxy.trim.size import UNLIMITED, Size
from tests.support.conversations import opening, request, step
from tests.support.trimming import ALL_APIS, read

PATH = "/home/me/projects/some_long_name/src/shared/types/and/more/file.py"


def numbered(form):
    return lambda lines: "\n".join(form.format(n, line) for n, line in enumerate(lines, 1))


def patch(lines):
    signs = (f"-old {n}\n+{line}" if n % 3 else f" {line}" for n, line in enumerate(lines))
    return "*** Begin Patch\n*** Update File: a.py\n@@\n{}\n*** End Patch".format("\n".join(signs))


def reading(tool, key, form):
    return lambda n, lines: step(n, form(lines), tool=tool, arguments={key: f"f{n}.py"})


FORMS = {
    "pi": reading("read", "path", "\n".join),
    "Claude Code": reading("Read", "file_path", numbered("{:>6}\t{}")),
    "older Claude Code": reading("Read", "file_path", numbered("{:>6}\u2192{}")),
    "opencode": reading(
        "read", "filePath", lambda each: f"<content>\n{numbered('{}: {}')(each)}\n</content>"
    ),
    "Qwen Code": reading("read_file", "file_path", "\n".join),
    "Cline": reading(
        "read_files",
        "path",
        lambda each: json.dumps([{"result": numbered("{} | {}")(each), "success": True}]),
    ),
    "Hermes": reading(
        "read_file", "path", lambda each: json.dumps({"content": numbered("{}|{}")(each)})
    ),
    "grep": reading("grep", "pattern", numbered("src/a.py:{}:{}")),
    "a command in JSON": reading(
        "shell", "command", lambda each: json.dumps({"output": "\n".join(each), "exit_code": 0})
    ),
    "Codex's patch": lambda n, lines: step(
        n, "Success.", tool="apply_patch", arguments={"input": patch(lines)}
    ),
    "a write": lambda n, lines: step(
        n, "ok", tool="write", arguments={"path": f"f{n}.py", "content": "\n".join(lines)}
    ),
}


def lines_for(number, count):
    """Each has a tag at both ends, which no escape or wrapping changes."""
    return [f'    a{number}x{n}a = "caf\xe9 \\ z{number}x{n}z"' for n in range(count)]


@pytest.mark.parametrize("api", ALL_APIS)
def test_the_answer_is_yes_if_and_only_if_the_backend_got_the_lines(api):
    answers = set()
    for name, form in FORMS.items():
        chance = random.Random(name + api)
        files = [lines_for(n, chance.choice([4, 25, 25])) for n in range(8)]
        messages = [*opening(), *(m for n, lines in enumerate(files) for m in form(n, lines))]
        raw = json.dumps(request(api, messages)).encode()
        document, costs = read(api, raw)
        trim = plan(document.conversation, costs, Size(chance.choice([1400, 2200]), UNLIMITED))
        body = document.body(document.edited(trim))
        planned = {"costs": costs, "conversation": document.conversation, "tools": document.tools}
        sent = Attempt(body, peek(body), trim, **planned)
        texts = Texts(Sight(ALL_APIS[api], Attempt(raw, peek(raw)), sent))
        for number, lines in enumerate(files):
            at = chance.randrange(len(lines) - 2)
            for rows in (range(at, at + 1), range(at, at + 3)):
                tags = [f"{end}{number}x{n}{end}".encode() for n in rows for end in "az"]
                was_sent = all(tag in body for tag in tags)
                for between in " \n":
                    found = texts.search(between.join(lines[n] for n in rows))
                    assert (found.was_sent, found.in_original) == (was_sent, True), (name, rows)
                    assert found.steps == {number + 2: was_sent}
                answers.add((name, was_sent))
        assert not texts.search(lines_for(99, 1)[0]).in_original
    assert len(answers) > 1.8 * len(FORMS)  # nearly every form met both answers


@pytest.mark.parametrize(
    ("wanted", "is_found"),
    [
        ('7\ta = "b"\r\n8\tc = 1', True),
        ('7: a = "b"\n8: c = 1', True),
        ('7\u2192a = "b" 8\u2192c = 1', True),
        ("8|c = 1", True),
        (r"a = \"b\"\nc = 1", True),
        (PATH, True),
        ("a = 1", False),
        ("404: c = 1", False),
    ],
)
def test_a_text_is_found_as_people_copy_it(wanted, is_found):
    haystack = Haystack(['  a = "b"\n  c = 1', f"read {short_paths(PATH)}"])
    assert haystack.has(forms_sought(wanted)) == is_found


def test_of_some_lines_the_missing_ones_are_told():
    runs = Haystack(["a = 1\n[...]\nc = 3"]).runs("1: a = 1\n2: b = 2\n3:\n4: c = 3")
    assert runs == [(True, "1: a = 1\n"), (False, "2: b = 2\n"), (True, "3:\n4: c = 3")]


def test_a_lists_dash_is_not_taken_for_the_sign_of_a_patch():
    diff, notes = "@@\n   - run: build\n+  - run: deploy", "# Allowed\n- never\ndelete it"
    assert Haystack([diff]).has(forms_sought("  - run: build\n  - run: deploy"))
    assert not Haystack([notes]).has(forms_sought("Allowed delete it"))
