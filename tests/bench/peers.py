"""The small servers for benchmarks: `backend PORT`, `ollama PORT` or `relay PORT URL`."""

import asyncio
import sys

import aiohttp
import msgspec
import uvloop
from aiohttp import web

WINDOWS = {"unlimited": 1 << 30, "large": 131072, "medium": 32768, "small": 8192}
REPLY = (
    b'{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant","content":"%b"}}],'
    b'"created":1,"model":"m","object":"chat.completion",'
    b'"usage":{"completion_tokens":1,"prompt_tokens":%d,"total_tokens":1},"id":"1"}'
)
NATIVE_REPLY = (
    b'{"model":"large","created_at":"2026-01-01T00:00:00Z",'
    b'"message":{"role":"assistant","content":"word"},"done":true,"done_reason":"stop",'
    b'"total_duration":1,"prompt_eval_count":500,"prompt_eval_duration":1,"eval_count":1}'
)
EVENT = (
    b'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"%b"}}],'
    b'"created":1798756656,"id":"chatcmpl-5vHvVVFjP9u9ZjwgayKDy9oZz4ci1V83","model":"m",'
    b'"system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}\n\n'
)


class Ask(msgspec.Struct):
    model: str = "large"
    user: str = "word"  # comes back as the reply's text
    stream: bool = False
    max_tokens: int = 1
    seed: int = 0  # microseconds between events
    content: list[str | int] = []


def render(body):
    asked = msgspec.json.decode(body)
    return str(asked.get("tools", "")) + "".join(
        f"<{m['role']}>\n{m.get('content') or ''}{m.get('tool_calls') or ''}</>\n"
        for m in asked["messages"]
    )


async def backend(request):
    """Answers at once, as a llama-server in router mode whose tokens are four bytes long."""
    if request.method == "GET":
        loaded = {"owned_by": "llamacpp", "status": {"value": "loaded"}}
        return web.json_response(
            {"data": [{"id": id_, "meta": {"n_ctx": n}, **loaded} for id_, n in WINDOWS.items()]}
        )
    body = await request.content.read()
    if request.path == "/apply-template":
        return web.json_response({"prompt": render(body)})
    ask = msgspec.json.decode(body, type=Ask)
    if request.path == "/tokenize":
        tokens = b"".join(
            b"-1," if item == -1 else b"1234," * -(-len(item) // 4) for item in ask.content
        )
        return web.Response(body=b'{"tokens":[%b]}' % tokens[:-1])
    if ask.model not in WINDOWS:
        return web.json_response({"error": {"message": "model not found"}}, status=400)
    if (tokens := len(body) // 4) >= WINDOWS[ask.model]:
        tokens = len(render(body)) // 4  # slower, so only where it may matter
    if tokens >= WINDOWS[ask.model]:
        error = {
            "type": "exceed_context_size_error",
            "n_ctx": WINDOWS[ask.model],
            "n_prompt_tokens": tokens,
        }
        return web.json_response({"error": error}, status=400)
    if not ask.stream:
        reply = REPLY % (ask.user.encode(), tokens)
        if not request.path.endswith("completions"):
            reply = reply.replace(b"prompt_", b"input_").replace(b"completion_", b"output_")
        return web.Response(body=reply, content_type="application/json")
    await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(
        request
    )
    for _ in range(ask.max_tokens):
        await stream.write(EVENT % ask.user.encode())
        await asyncio.sleep(ask.seed / 1e6)
    await stream.write(b"data: [DONE]\n\n")
    return stream


async def ollama(request):
    """Answers at once, with as much as each of Ollama's routes needs."""
    await request.content.read()
    loaded = {"models": [{"name": "large:latest", "context_length": WINDOWS["large"]}]}
    if request.path in ("/api/chat", "/v1/chat/completions"):
        return web.Response(body=NATIVE_REPLY, content_type="application/json")
    return web.json_response({"data": [{"id": "large:latest"}], "version": "0.24.0", **loaded})


def relay(url):
    """The floor for our stack: the same server, client and loop, with no parsing or logging."""
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)

    async def handle(request):
        headers = request.headers.copy()
        del headers["Host"]
        body = await request.content.read()
        async with session.request(
            request.method, url + request.raw_path, headers=headers, data=body
        ) as reply:
            if reply.content_length is not None:
                return web.Response(
                    status=reply.status, headers=reply.headers, body=await reply.read()
                )
            await (
                stream := web.StreamResponse(status=reply.status, headers=reply.headers)
            ).prepare(request)
            while chunk := await reply.content.readany():
                await stream.write(chunk)
            return stream

    return handle


async def main(kind, port, url=None):
    server = web.Server(
        relay(url) if url else {"backend": backend, "ollama": ollama}[kind],
        access_log=None,
        handler_cancellation=True,
    )
    await (runner := web.ServerRunner(server)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), backlog=2048).start()
    await asyncio.sleep(3600)  # so that it stops by itself


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
