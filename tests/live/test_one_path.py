"""`explain` against what a request really sends to a real llama-server."""

import hashlib
import json
import random

import pytest

from tests.support.client import PATHS
from tests.support.conversations import awkward, declared, image, request, step, user
from tests.support.tools import tool


def flawed(chance, api):
    """A history of any size, at times with a call that was cut off, an image or many tools."""
    messages, tools = awkward(chance, api, 2048)
    if api != "messages" and chance.random() < 0.4:
        call, result = step(99, "failed to parse the arguments")
        call["tool_calls"][0]["function"]["arguments"] = '{"path": "a.py", "text": "a'
        messages += [call, result]
    if chance.random() < 0.3:
        messages[1] = user([{"type": "text", "text": "Like this."}, image(300)])
    if chance.random() < 0.3:
        tools += declared(api, [tool(f"github_do_{n}", n) for n in range(6)])
    return request(api, messages, tools=tools, cap=chance.choice([1, 2, 3]))


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("behind", ["nothing", "llama-skein"])
async def test_explain_gives_what_is_then_sent(tap, skein, start_proxy, api, behind):
    backend = tap if behind == "nothing" else skein
    proxy, outcomes = start_proxy(backend), set()
    await proxy.post(api, request(api, [user([image(300)])]))  # which shows that it takes none
    for seed in range(20):
        body = json.dumps(flawed(random.Random(f"{api}{seed}"), api)).encode()
        backend.calls.clear()
        told = (await proxy.post(f"/_proxy/explain?api={api}", body)).json
        assert backend.sends == []
        reply = await proxy.post(api, body)
        outcomes.add(told["outcome"])
        if told["outcome"] == "cannot_fit":
            assert reply.json["error"]["code"] == told["error"]["code"]
            continue
        (sent,) = backend.sends
        assert told["sha256"] == hashlib.sha256(sent.body).hexdigest()
        assert (told["outcome"] == "forwarded") == (sent.body == body) == (not reply.trimmed)
        counts = {
            name: count for name, count in reply.trimmed.items() if name not in ("before", "after")
        }
        assert counts.items() <= (told["report"] or {}).items()
    assert outcomes >= {"forwarded", "trimmed"}
