"""More tools than the window holds, and what else a model cannot be given."""

import json
from itertools import pairwise

import pytest

from skein_proxy.apis.mending.media import NOTE
from skein_proxy.trim.markers import DEFINITION, STUB, STUB_CALLED
from tests.support.client import PATHS, until
from tests.support.conversations import (
    assistant,
    declared,
    image,
    opening,
    prose,
    request,
    step,
    steps,
    tool_loop,
    user,
)
from tests.support.doubles import Front, answering
from tests.support.servers import start_tiny
from tests.support.tools import prefixed, server_lists, tool, undeclared

OWN = [tool("read", parameters=1), tool("bash", parameters=1)]


def asking(api, messages, count, **fields):
    tools = [*OWN, *(tool(f"github_do_{n}", n) for n in range(count))]
    return request(api, messages, tools=declared(api, tools), **fields)


def empty_call(name, number=99):
    call, result = step(number, "Error: p0 is required", tool=name)
    call["tool_calls"][0]["function"]["arguments"] = "{}"
    return [call, result]


@pytest.fixture(scope="module")
def roomy(has_llama):
    started = start_tiny(8192)
    yield started
    started.stop()


@pytest.fixture
async def counted(serve, roomy):
    """The real server counts, and nothing is generated."""
    front = await serve(Front(roomy.url))
    front.hooks = dict.fromkeys(PATHS.values(), answering(body={"usage": {}}))
    return front


def form_of(sent, name):
    description, schema = undeclared(sent["tools"])[name]
    if STUB in description:
        return "stub"
    if "description" not in schema["properties"]["p0"]:
        return "bare"
    return "whole" if "\n\n" in description else "short"


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize(
    ("count", "mcp", "own"),
    [
        (5, "whole", "whole"),
        (15, "short", "whole"),
        (35, "bare", "whole"),
        (60, "stub", "whole"),
        (91, "stub", "short"),
    ],
)
async def test_unused_tools_give_way_in_stages(counted, start_proxy, api, count, mcp, own):
    body = asking(api, tool_loop(40), count)
    reply = (await start_proxy(counted).post(api, body)).assert_answered(api)
    sent = counted.sends[-1].json
    assert (form_of(sent, "github_do_1"), form_of(sent, "bash")) == (mcp, own)
    assert list(undeclared(sent["tools"])) == list(undeclared(body["tools"]))
    assert reply.trimmed["slimmed"] == count + 2


@pytest.mark.parametrize("api", PATHS)
async def test_the_list_changes_only_when_a_tool_comes_into_use(counted, start_proxy, api):
    turns = [
        *(steps([n]) for n in range(20)),
        empty_call("github_do_7"),
        *(steps([n]) for n in range(20, 30)),
        [assistant("Done."), user("Now try do_9.")],
        *(steps([n]) for n in range(30, 40)),
    ]
    proxy, history = start_proxy(counted), opening()
    for number, turn in enumerate(turns):
        history += turn
        history[0] = {"role": "system", "content": f"Be careful. cch={number * 7919:05x}"}
        (await proxy.post(api, asking(api, history, 60))).assert_answered(api)
    sent = [call.json for call in counted.sends]
    changes = [n for n, (old, new) in enumerate(pairwise(sent), 1) if old["tools"] != new["tools"]]
    assert changes == [20, 31]
    assert [form_of(sent[-1], f"github_do_{n}") for n in (7, 8, 9)] == ["whole", "stub", "whole"]
    assert json.dumps(f"Error: p0 is required\n{STUB_CALLED}") in json.dumps(sent[20])

    await start_proxy(counted).post(api, asking(api, history, 60))
    assert counted.sends[-1].json == sent[-1]


@pytest.mark.parametrize("api", PATHS)
async def test_a_shortened_description_returns_in_a_result_and_the_cache_holds(
    counted, start_proxy, api
):
    proxy, history = start_proxy(counted, slim_tools="always"), opening()
    called = [step(n, "Done.", tool="github_do_7", arguments={"p0": "a"}) for n in (90, 91)]
    for turn in ([], steps([1]), *called, steps(range(2, 60))):
        history += turn
        (await proxy.post(api, asking(api, history, 15))).assert_answered(api)
    sent = [call.json for call in counted.sends]
    assert form_of(sent[0], "github_do_7") == "short"
    assert all(each["tools"] == sent[0]["tools"] for each in sent)
    whole = json.dumps(
        f"{DEFINITION.format('github_do_7')}\n{tool('github_do_7', 7)['description']}"
    )
    assert [json.dumps(each).count(whole[1:-1]) for each in sent] == [0, 0, 1, 1, 0]


@pytest.mark.parametrize("api", PATHS)
async def test_the_agents_lists_are_shortened_but_not_the_projects_notes(counted, start_proxy, api):
    about = f"Draws charts. {prose(300)}".replace("\n", "")
    listed = f"The following skills are available for use with the Skill tool:\n\n- plot: {about}\n"
    notes = f"<system-reminder>\nContents of CLAUDE.md:\n- style: {about}\n</system-reminder>"
    texts = (f"<system-reminder>\n{listed}\n</system-reminder>", notes, "Plot it.")
    asked = user([{"type": "text", "text": text} for text in texts])
    reply = await start_proxy(counted, slim_tools="always").post(api, asking(api, [asked], 15))
    sent = counted.sends[-1].body.decode()
    assert (sent.count(about), sent.count("- plot: Draws charts.")) == (1, 1)
    assert (reply.trimmed["shortened"], reply.trimmed["slimmed"]) == (0, 18)


async def test_a_small_opening_is_never_shortened_and_is_counted_once(counted, start_proxy):
    proxy = start_proxy(counted, slim_tools="always")
    for count in (4, 5):
        counted.calls.clear()
        body = asking("chat", tool_loop(count, 20), 2)
        await proxy.post("chat", body)
        assert counted.sends[-1].body == json.dumps(body).encode()
    assert counted.calls == counted.sends


async def test_a_tool_that_is_chosen_or_loaded_is_whole(counted, start_proxy):
    loaded = [{"type": "tool_reference", "tool_name": "github_do_2"}]
    body = asking("messages", tool_loop(1), 60, tool_choice={"type": "tool", "name": "github_do_1"})
    body["messages"][-1]["content"][0]["content"] = loaded
    await start_proxy(counted).post("messages", body)
    forms = [form_of(counted.sends[-1].json, f"github_do_{n}") for n in (1, 2, 3)]
    assert forms == ["whole", "whole", "stub"]


async def test_tools_stay_whole_if_the_prompt_fits_or_the_setting_is_off(tap, start_proxy):
    reply = await start_proxy(tap, slim_tools=False).post("chat", asking("chat", opening(), 8))
    assert reply.json["error"]["code"] == "fixed_prompt_too_large"
    body = asking("chat", opening(), 3)
    reply = (await start_proxy(tap).post("chat", body)).assert_answered()
    assert reply.json["usage"]["prompt_tokens"] > reply.ceiling * 2 / 3
    assert tap.sends[-1].body == json.dumps(body).encode()


async def test_usage_leaves_out_tools_that_no_summary_could_make_room_for(tap, start_proxy):
    reply = await start_proxy(tap).post("chat", asking("chat", opening(), 8))
    assert reply.json["usage"]["prompt_tokens"] < reply.ceiling < reply.trimmed["before"]


@pytest.mark.parametrize("api", PATHS)
async def test_tools_that_cannot_fit_are_named_by_group(tap, start_proxy, api):
    proxy = start_proxy(tap)
    body = request(api, opening(), tools=declared(api, OWN + prefixed(server_lists())))
    error = (await proxy.post(api, body)).json["error"]
    groups = error["message"].partition("groups of tools are: ")[2]
    assert error["code"] == "fixed_prompt_too_large"
    assert groups.startswith("atlassian (63 tools, about ")
    assert groups.encode() in (await proxy.get("/_proxy/")).body
    relayed = await proxy.get("/_proxy/", headers={"X-Forwarded-For": "192.0.2.1"})
    assert "atlassian" not in relayed.body.decode() + proxy.process.log_text()


async def test_mcp_tools_that_the_server_leaves_out_are_told_of_once(server, start_proxy):
    proxy = start_proxy(server)

    async def tokens(name):
        inner = declared("responses", [tool("find")])
        tools = [{"type": "namespace", "name": name, "tools": inner}] * bool(name)
        reply = await proxy.post("responses", request("responses", [user("hi")], tools=tools))
        return reply.json["usage"]["input_tokens"]

    assert await tokens("") == await tokens("multi_agent")
    assert b"MCP" not in (await proxy.get("/_proxy/")).body
    assert await tokens("mcp__docs") == await tokens("mcp__docs") == await tokens("")
    assert (await proxy.get("/_proxy/")).body.count(b"leaves out MCP tools") == 1
    await until(lambda: proxy.process.log_text().count('"request"') == 5)
    assert proxy.process.log_text().count("leaves out MCP tools") == 1


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("steps_after", [0, 30])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_note_replaces_an_image_that_the_model_cannot_take(
    tap, start_proxy, api, steps_after, stream
):
    proxy = start_proxy(tap)
    messages = [
        user([{"type": "text", "text": "Like this."}, image(400)]),
        *steps(range(steps_after)),
    ]
    for _ in range(2):
        tap.calls.clear()
        reply = await proxy.post(api, request(api, messages, stream=stream))
        assert reply.assert_answered(api).trimmed["unsupported"] == 1
        assert NOTE.format(media="image").encode() in tap.sends[-1].body
    assert len(tap.sends) == 1


@pytest.mark.parametrize(
    ("api", "messages"),
    [
        ("responses", opening() + step(1, [image(400)])),
        ("chat", [user([{"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}])]),
        (
            "chat",
            [
                user(
                    [
                        image(9),
                        {"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}},
                    ]
                )
            ],
        ),
    ],
)
async def test_and_other_media_that_the_server_refuses(server, start_proxy, api, messages):
    proxy, body = start_proxy(server), request(api, messages)
    assert (await proxy.post(api, body, {"X-Skein-Trim": "off"})).status in (400, 500)
    assert (await proxy.post(api, body)).assert_answered(api).trimmed["unsupported"] >= 1
