"""Holds the backends, and the doubles, to the recorded responses and a real llama-server."""

import json
import re

import pytest

from skein_proxy.apis import CHAT
from skein_proxy.apis.prompt import guard_count, peek
from skein_proxy.backends import KINDS, llama_cpp, llama_skein
from skein_proxy.backends.protocol import ErrorReply, PoolFull, Refusal, Target
from skein_proxy.backends.reports import limit_at
from skein_proxy.backends.visit import Visit
from skein_proxy.http import events
from tests.support import wire
from tests.support.client import PATHS, Client
from tests.support.conversations import request, tool_loop
from tests.support.doubles import Skein, Swap
from tests.support.fake import CannedClient, catalog_of
from tests.support.servers import ROOT, start_tiny


def refusal_in(status, headers, body):
    error, loading = events.read_error(body), False
    if status == 200:
        *before, error = (events.classify(CHAT.framing, each) for each in CHAT.framing.split(body))
        loading = set(before) == {events.Sign.LOADING}
    if not isinstance(error, dict):
        return None
    return llama_skein.LlamaSkein().read_setback(ErrorReply(error, status, headers, loading))


def recorded_refusal(name):
    case = wire.recorded(name)
    body = case["body"] if isinstance(case["body"], str) else json.dumps(case["body"])
    return refusal_in(case["status"], case["headers"], body.encode())


@pytest.mark.parametrize("name", wire.NAMES)
def test_exactly_the_recorded_overflows_are_overflows(name):
    setback = recorded_refusal(name)
    assert isinstance(setback, Refusal) == (name in wire.OVERFLOWS)
    assert isinstance(setback, PoolFull) == ("pool-full" in name)


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("swap-overflow", Refusal("server", 8192, 18030, None)),
        ("skein-overflow-guard", Refusal("guard", None, None, 3440)),
        ("skein-overflow-backend", Refusal("behind_skein", 8192, 9030, None)),
        ("skein-loading-then-overflow", Refusal("after_loading", 8192, 9030, None)),
        ("swap-loading-then-overflow", Refusal("after_loading", 8192, 9030, None)),
    ],
)
def test_the_figures_in_a_refusal(name, refusal):
    assert recorded_refusal(name) == refusal


@pytest.mark.parametrize("name", [name for name in wire.NAMES if "guard" in name])
def test_our_count_is_the_guards_to_the_byte(name):
    case = wire.recorded(name)
    body = json.dumps(wire.unabridged(case["request"]["body"]))
    assert len(body) == case["request"]["body_bytes"]
    count = guard_count(peek(body.encode()), llama_skein.GUARD)
    if case["status"] == 200:
        assert count == llama_skein.GUARD.allows(1628)
    else:
        assert count > llama_skein.GUARD.allows(int(case["headers"][llama_skein.CEILING_HEADER]))
        assert f"(~{count // 3} tokens)" in case["body"]


async def looked_up(name, **routes):
    """The backend's name, and the model as the catalog has it after these recorded answers."""
    bodies = {path: wire.recorded(case)["body"] for path, case in routes.items()}
    visit = Visit(catalog_of(CannedClient(bodies), KINDS), name, {})
    await visit.refresh()
    return visit.backend.name, visit.model.target, visit.limits.values


async def test_the_recorded_reports():
    models, fit, props = "/v1/models", "/api/fit/tiny", "/upstream/tiny/props"
    skein = {models: "skein-models-loaded", fit: "skein-fit-model", props: "skein-upstream-props"}
    running = ("llama-skein", Target("tiny", True, configured=8192), (8192, 3440))
    assert await looked_up("tiny", **skein) == running
    assert await looked_up("nick", **skein, **{"/api/fit/nick": "skein-fit-alias"}) == running
    assert (await looked_up("tiny", **skein | {fit: "skein-fit-zero"}))[2] == (8192, None)
    assert (await looked_up("", **{models: "skein-models-with-default"}))[1].id == "tiny"
    swap = {models: "swap-models", "/running": "swap-running", props: "skein-upstream-props"}
    assert await looked_up("tiny-alias", **swap) == (
        "llama-swap",
        Target("tiny", True),
        (8192, None),
    )
    report = json.loads(wire.recorded("skein-fit-all")["body"])
    assert limit_at(report["models"][0], "max_safe_ctx") == 1628


@pytest.mark.parametrize("value", [0, -1, 8192.5, "8192", True, None, [8192], 10**30])
def test_only_a_positive_whole_number_is_a_limit(value):
    assert llama_cpp.listed_window({"meta": {"n_ctx": value}}) is None


def test_nothing_outside_backends_names_a_server_or_spells_its_contract():
    words = 'llama-s|llama.cpp|exceed_context_size|"n_ctx"|Safe-Ctx|/upstream'
    package = ROOT / "proxy" / "skein_proxy"
    files = [path for path in package.rglob("*.py") if path.parent != package / "backends"]
    assert len(files) > 30
    assert [path.name for path in files if re.search(words, path.read_text())] == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
async def test_a_real_llama_servers_refusal(http, server, api, stream):
    reply = await Client(http, server.url).post(api, request(api, tool_loop(), stream=stream))
    refusal = refusal_in(reply.status, reply.headers, reply.body)
    assert (refusal.form, refusal.window, refusal.prompt_tokens > 2048) == ("server", 2048, True)


def agrees(ours, theirs):
    """Every field that a double gives is in the recording, with a value of the same type."""
    if isinstance(ours, dict):
        return isinstance(theirs, dict) and all(
            key in theirs and agrees(ours[key], theirs[key]) for key in ours
        )
    if isinstance(ours, list):
        return all(any(agrees(item, other) for other in theirs) for item in ours)
    return type(ours) is type(theirs)


SAME_SHAPE = """fit-alias fit-all fit-model fit-unknown-model fit-zero form-content-type
guard-last-accepted models-with-default patch-ctx root-props running unauthorized unknown-model
upstream-props loading-then-answer"""


@pytest.mark.parametrize(
    "name",
    [
        *wire.OVERFLOWS,
        "swap-models",
        "swap-running",
        *(f"skein-{name}" for name in SAME_SHAPE.split()),
    ],
)
async def test_the_doubles_answer_as_recorded(http, own_server, serve, name):
    case = wire.recorded(name)
    sent, body = case["request"], case["body"].encode()
    ctx, max_safe_ctx = (2048, 1628) if "org/tiny:q4" in str(sent["body"]) else (8192, 3440)
    upstream = start_tiny(ctx, server=own_server, template=None).url
    options = {"models": ("tiny", "org/tiny:q4", "tiny-loading", "tiny-4k"), "loading_seconds": 0}
    double = (
        Swap(upstream, **options)
        if "swap" in name
        else Skein(upstream, ctx, max_safe_ctx, **options)
    )
    double.key = "key" if "unauthorized" in name else None
    double.loaded = "tiny" if "running" in name else None
    data = sent["body"] and json.dumps(wire.unabridged(sent["body"]))
    client = Client(http, (await serve(double)).url)
    reply = await client.request(sent["method"], sent["path"], data=data, headers=sent["headers"])

    assert reply.status == case["status"]
    assert (
        reply.headers["Content-Type"].split(";")[0] == case["headers"]["Content-Type"].split(";")[0]
    )
    assert refusal_in(reply.status, reply.headers, reply.body) == recorded_refusal(name)
    if "loading" in name:
        assert CHAT.framing.split(reply.body)[:3] == CHAT.framing.split(body)[:3]
        assert CHAT.framing.split(reply.body)[-1] == CHAT.framing.split(body)[-1]
    elif reply.status >= 400 and "json" in reply.headers["Content-Type"]:
        assert reply.json == json.loads(body)
    else:
        assert reply.body == body or agrees(reply.json, json.loads(body))
