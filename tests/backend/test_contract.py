"""Holds the contract module, and the doubles, to the recorded responses and a real llama-server."""

import json
import re

import pytest

from skein_proxy.apis.prompt import guard_count, peek
from skein_proxy.backend import contract, reports
from skein_proxy.backend.contract import Product, Refusal
from skein_proxy.http import events
from tests.support import wire
from tests.support.client import PATHS, Client
from tests.support.conversations import request, tool_loop
from tests.support.doubles import Skein, Swap
from tests.support.servers import ROOT, start_tiny


def refusal_in(status, headers, body):
    if status != 200:
        return contract.read_refusal(contract.read_error(body), status, headers)
    *before, last = map(events.classify, events.split(body))
    loading = set(before) == {events.Sign.LOADING}
    return contract.read_refusal(last, status, headers, loading) if isinstance(last, dict) else None


def recorded_refusal(name):
    case = wire.recorded(name)
    return refusal_in(case["status"], case["headers"], case["body"].encode())


@pytest.mark.parametrize("name", wire.NAMES)
def test_exactly_the_recorded_overflows_are_overflows(name):
    assert bool(recorded_refusal(name)) == (name in wire.OVERFLOWS)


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
    count = guard_count(peek(body.encode()))
    if case["status"] == 200:
        assert count == contract.guard_allows(1628)
    else:
        assert count > contract.guard_allows(int(case["headers"][contract.MAX_SAFE_CTX_HEADER]))
        assert f"(~{count // 3} tokens)" in case["body"]


def test_the_recorded_reports():
    def report(shape, name):
        return shape.model_validate_json(wire.recorded(name)["body"])

    skein, swap = (
        report(reports.ModelList, "skein-models-loaded"),
        report(reports.ModelList, "swap-models"),
    )
    assert (skein.product, swap.product) == (Product.SKEIN, Product.SWAP)
    assert [(model.id, model.context_length) for model in skein.data if model.running] == [
        ("tiny", 8192)
    ]
    assert report(reports.ModelList, "skein-models-with-default").find("").id == "tiny"
    assert swap.find("tiny-alias").id == "tiny"
    assert report(reports.Fit, "skein-fit-alias") == reports.Fit(model="tiny", max_safe_ctx=3440)
    assert report(reports.Fit, "skein-fit-zero").max_safe_ctx is None
    assert report(reports.FitList, "skein-fit-all").models[0].max_safe_ctx == 1628
    assert report(reports.Props, "skein-upstream-props").window == 8192
    assert report(reports.RunningList, "swap-running").has("tiny")


@pytest.mark.parametrize("value", [0, -1, 8192.5, "8192", True, None, [8192], 10**30])
def test_only_a_positive_whole_number_is_a_limit(value):
    assert (
        reports.Props.model_validate({"default_generation_settings": {"n_ctx": value}}).window
        is None
    )


def test_no_other_module_spells_the_contract():
    names = "|".join(
        [
            contract.OVERFLOW_TYPE,
            contract.GUARD_CODE,
            contract.CANNOT_LOAD_TYPE,
            '"n_ctx"',
            "Safe-Ctx",
        ]
    )
    spelling = [
        path.name for path in (ROOT / "proxy").rglob("*.py") if re.search(names, path.read_text())
    ]
    assert spelling == ["contract.py"]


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


SAME_SHAPE = """fit-alias fit-all fit-model fit-unknown-model fit-zero form-content-type guard-last-accepted
models-with-default patch-ctx root-props running unauthorized unknown-model upstream-props loading-then-answer"""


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
        assert events.split(reply.body)[:3] == events.split(body)[:3]
        assert events.split(reply.body)[-1] == events.split(body)[-1]
    elif reply.status >= 400 and "json" in reply.headers["Content-Type"]:
        assert reply.json == json.loads(body)
    else:
        assert reply.body == body or agrees(reply.json, json.loads(body))
