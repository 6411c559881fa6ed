"""A slow server, and the official clients."""

import asyncio
import json

import anthropic
import openai
import pytest
from aiohttp import web

from skein_proxy.apis import CHAT
from tests.support.client import PATHS
from tests.support.conversations import request, tool_loop, user
from tests.support.doubles import answering, late, streaming
from tests.support.other_servers import LmStudio

SILENCE = 0.5
EMPTY = {"chat": b'"delta":{}', "messages": b"event: ping", "responses": b"response.in_progress"}


def pausing(tap, before):
    """The real server's stream, with comments alone for a while before one of its events."""

    async def answer(request, call):
        class Kept(list):
            async def write(self, chunk):
                self.append(chunk)

        events = b"".join(await tap.forward(request, call.path, call.body, Kept())).split(b"\n\n")
        # The official helper for responses needs these fields, which llama-server leaves out.
        places = b'{"output_index":0,"content_index":0,"type":"response.'
        events = [event.replace(b'{"type":"response.', places) for event in events]
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        for number, event in enumerate(filter(None, events)):
            for _ in range(10 * (number == before)):
                await stream.write(b":\n\n")
                await asyncio.sleep(SILENCE / 10)
            await stream.write(event + b"\n\n")
        return stream

    return answer


async def assembled(api, url):
    """What the client's own helper makes of a stream, less what differs in every reply."""
    asked = {"model": "tiny", "extra_body": {"temperature": 0, "cache_prompt": False}}
    if api == "messages":
        async with (
            anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0) as client,
            client.messages.stream(messages=[user("hi")], max_tokens=6, **asked) as stream,
        ):
            reply = await stream.get_final_message()
            return reply.model, reply.content[0].text, reply.stop_reason, reply.usage.output_tokens
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
        if api == "chat":
            asked |= {"messages": [user("hi")], "max_tokens": 6}
            async with client.chat.completions.stream(**asked) as stream:
                await stream.until_done()
                reply = stream.current_completion_snapshot
                return reply.model, reply.choices[0].model_dump()
        async with client.responses.stream(input="hi", max_output_tokens=6, **asked) as stream:
            reply = [event async for event in stream][-1].response
            return reply.model, reply.output_text, reply.usage.output_tokens


@pytest.mark.parametrize("api", PATHS)
async def test_a_silent_stream_gets_empty_events_of_its_own_api(tap, start_proxy, api):
    tap.hooks[PATHS[api]] = late()
    proxy = start_proxy(tap, keep_alive_seconds=0.1)
    reply = await proxy.post(api, request(api, tool_loop(), stream=True))
    assert reply.assert_answered(api).body.count(EMPTY[api]) > 4
    assert reply.trimmed or b": X-Skein-Trimmed: before=" in reply.body


@pytest.mark.parametrize("api", PATHS)
async def test_the_official_clients_assemble_the_same_reply(tap, start_proxy, api):
    proxy = start_proxy(tap, keep_alive_seconds=0.1)
    tap.hooks[PATHS[api]] = prompt = pausing(tap, before=None)
    expected = await assembled(api, tap.url)
    for hook in (late(prompt), pausing(tap, before=0), pausing(tap, before=4)):
        tap.hooks[PATHS[api]] = hook
        assert await assembled(api, proxy.url) == expected


@pytest.mark.parametrize("before", [0, 4])
async def test_a_chat_stream_is_one_reply_with_one_id_and_a_role_first(tap, start_proxy, before):
    tap.hooks[PATHS["chat"]] = pausing(tap, before)
    proxy = start_proxy(tap, keep_alive_seconds=0.1)
    reply = await proxy.chat(stream=True, max_tokens=6, ignore_eos=True)
    assert EMPTY["chat"] in reply.assert_answered().body
    assert len({event["id"] for event in reply.events}) == 1
    first, *later = (event["choices"][0]["delta"].get("role") for event in reply.events)
    assert (first, any(later)) == ("assistant", False)


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("before", [0, 4])
async def test_the_servers_comments_do_not_end_a_silence(tap, start_proxy, api, before):
    tap.hooks[PATHS[api]] = pausing(tap, before)
    body = request(api, [user("hi")], cap=6, stream=True, temperature=0)
    direct = await start_proxy(tap).post(api, body)
    kept_alive = await start_proxy(tap, keep_alive_seconds=0.1).post(api, body)
    assert len(kept_alive.events) > len(direct.events) + 4


@pytest.mark.parametrize("api", PATHS)
async def test_a_late_error_is_an_event_that_the_clients_raise(tap, start_proxy, api):
    tap.hooks[PATHS[api]] = late(answering(503, {"error": {"message": "Loading model"}}))
    proxy = start_proxy(tap, keep_alive_seconds=0.1)
    with pytest.raises((openai.APIError, anthropic.APIError), match="Loading model"):
        await assembled(api, proxy.url)


@pytest.mark.parametrize(("stream", "headers"), [(False, {}), (True, {"X-Skein-Trim": "off"})])
async def test_other_requests_keep_their_status(tap, start_proxy, stream, headers):
    tap.hooks[PATHS["chat"]] = late(answering(503))
    reply = await start_proxy(tap, keep_alive_seconds=0.1).chat(headers=headers, stream=stream)
    assert (reply.status, reply.body) == (503, b"{}")


@pytest.mark.parametrize("store", [True, False])
async def test_a_response_that_the_server_stores_keeps_its_id(serve, server, start_proxy, store):
    studio = await serve(LmStudio(server.url))
    event = b'data: {"type":"response.completed","response":{"id":"theirs"}}\n\n'
    studio.hooks[PATHS["responses"]] = late(streaming(event))
    proxy = start_proxy(studio, keep_alive_seconds=0.1)
    reply = await proxy.post("responses", {"input": "hi", "stream": True, "store": store})
    (only,) = {event["response"]["id"] for event in reply.events}
    assert (only == "theirs", reply.body.startswith(b":")) == (store, store)


@pytest.mark.parametrize(
    ("client", "status", "message"),
    [
        ("pi", 503, "No (status 503)"),
        ("pi", 400, "No"),
        (
            "opencode/1.19.5",
            400,
            '{"type":"error","error":{"code":"context_length_exceeded","message":"No"}}',
        ),
    ],
)
def test_a_late_errors_message_has_what_the_agent_looks_for(client, status, message):
    error = {"code": "context_length_exceeded", "message": "No"}
    event = CHAT.error_event(error, status, client)
    assert json.loads(event.removeprefix(b"data: ")) == {"error": error | {"message": message}}
