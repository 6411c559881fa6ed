import pytest

from skein_proxy.trim import markers
from skein_proxy.trim.opening.descriptions import first_paragraph, first_sentence
from skein_proxy.trim.opening.tool_use import ToolUse, groups_of
from skein_proxy.trim.opening.tools import STAGES, STUBS, Tool, after

BEFORE_STUBS = STAGES[: STAGES.index(STUBS)]


def slimmed(tool, stages=STAGES, is_in_use=False):
    whole = tool
    for stage in stages:
        tool = after(stage, tool, whole, is_in_use)
    return tool


@pytest.mark.parametrize(
    ("text", "paragraph", "sentence"),
    [
        ("\nReads a.py. Be quick.\n\nMore.", "Reads a.py. Be quick.", "Reads a.py."),
        ("Runs, e.g. make,\nin a shell. Wait.", None, "Runs, e.g. make,\nin a shell."),
        ("- Finds files\n- Is fast", None, "- Finds files"),
        ("读取文件。请小心。", None, "读取文件。"),
    ],
)
def test_descriptions_end_at_a_paragraph_or_a_sentence(text, paragraph, sentence):
    assert (first_paragraph(text), first_sentence(text)) == (paragraph or text, sentence)


def test_names_and_data_are_never_taken_for_keywords():
    def schema(**said):
        data = {"description": "One. Two.", "$schema": "x"}
        properties = {
            "description": {"type": "string", **said},
            "$schema": {"enum": [data], "default": data, **said},
        }
        return {"type": "object", "properties": properties, "required": ["description"]}

    whole = schema(description="One. Two.")
    assert slimmed(Tool("run", None, whole)).parameters == schema(description="One.")
    assert slimmed(Tool("a_run", None, whole, "a"), BEFORE_STUBS).parameters == schema()


def test_only_the_definitions_that_are_referred_to_stay():
    def refers(name):
        return {"items": {"anyOf": [{"$ref": name}]}}

    used = {"a": refers("#/$defs/b"), "b": refers("#/$defs/a")}
    schema = {"properties": {"x": refers("#/$defs/a")}, "$defs": used}
    whole = schema | {"$schema": "x", "$defs": used | {"c": refers("#/$defs/d"), "d": {}}}
    assert slimmed(Tool("t", "", whole), STAGES[:1]).parameters == schema
    odd = {"properties": {"x": refers("#anchor")}, "$defs": {"a": {"$anchor": "anchor"}}}
    assert slimmed(Tool("t", "", odd), STAGES[:1]).parameters == odd


@pytest.mark.parametrize(
    "warning",
    [
        "It overwrites without asking.",
        "This cannot be undone.",
        "Unsaved changes will be lost.",
        "Permanently removes the page.",
        "ONLY call this when the user has explicitly asked for it.",
    ],
)
@pytest.mark.parametrize(("group", "stages"), [("", STAGES), ("fs", BEFORE_STUBS)])
def test_a_warning_of_harm_stays_while_arguments_can_be_given(warning, group, stages):
    text = f"Writes a file. It is quick.\n\nIt has no limit. {warning} It is tested."
    schema = {"properties": {"force": {"description": text}}, "required": ["force"]}
    tool = slimmed(Tool("fs_write", text, schema, group), stages)
    assert tool.description == f"Writes a file.\n{warning}"
    assert tool.parameters["properties"]["force"]["description"].endswith(warning)


@pytest.mark.parametrize(
    "choices",
    [
        "Available agent types:\n- explore: Finds code.\n- code-reviewer: Reviews it.",
        "- **explore** (fast)\n- `review`",
        "<name>pdf</name>\n<name>xlsx</name>",
        "The mode is one of: fast, slow.",
    ],
)
def test_an_agents_own_tool_keeps_its_choices_and_is_never_a_stub(choices):
    schema = {"required": ["prompt"]}
    text = f"Starts an agent. It works alone.\n\n{choices}\n\nNotes:\n- Give it all that it needs"
    assert slimmed(Tool("task", text, schema)) == Tool(
        "task", f"Starts an agent.\n{choices}", schema
    )


def test_a_stub_is_an_unused_mcp_tool_that_requires_something():
    needs, free = ({"properties": {"a": {}}, "required": names} for names in (["a"], []))
    stub = slimmed(Tool("s_t", "Does it. Well.", needs, "s"))
    assert (stub.description, stub.parameters["properties"]) == (f"Does it. {markers.STUB}", {})
    assert slimmed(Tool("s_t", "Does it.", free, "s")).parameters == free
    assert slimmed(Tool("s_t", "Does it.", needs, "s"), is_in_use=True).parameters == needs


def test_groups():
    own = ["bash", "read_file", "cron_list", "cron_add", *(f"get_{n}" for n in "abcdef")]
    marked = {"mcp__my_db__query": "my_db", "docs__search": "docs", "mcp_jira_find": "jira"}
    many = [f"notion_API-{n}" for n in "abcde"]
    expected = [""] * len(own) + list(marked.values()) + ["notion"] * 5
    assert groups_of([*own, *marked, *many]) == expected


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Use gh_issue_1.", {"gh_issue_1"}),
        ("use issue_2, then stop", {"gh_issue_2"}),
        ("Please read gh_issue_100 and search.", set()),
        ("Try the search tool, or `read`.", {"gh_search", "read"}),
        ("<system-reminder>gh_issue_1</system-reminder>", set()),
        (" ".join(f"gh_issue_{n}" for n in range(20)), set()),
    ],
)
def test_what_the_user_names(text, named):
    names = ["gh_search", *(f"gh_issue_{n}" for n in range(20))]
    tools = [Tool("read", "", {}), *(Tool(name, "", {}, "gh") for name in names)]
    assert ToolUse(tools).named_in(text) == named
