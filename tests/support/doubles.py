"""Stand-ins for llama-skein and llama-swap, in front of a real llama-server.

tests/backend/test_contract.py holds them to the recorded responses.
"""

import asyncio
import json
from dataclasses import dataclass

import aiohttp
import msgspec
from aiohttp import web

GENERATIONS = ("/chat/completions", "/messages", "/responses", "/completions")


@dataclass
class Call:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def generates(self):
        is_native = self.path == "/api/chat" and b'"_debug_render_only"' not in self.body
        return is_native or self.path.partition("?")[0].endswith(GENERATIONS)


class Recorder:
    """Records every call. `handle` is the server's behaviour."""

    def __init__(self, handle=None):
        self.calls = []
        self.handle = handle or self.handle

    def app(self):
        async def record(request):
            self.calls.append(
                call := Call(
                    request.method, request.raw_path, request.headers, await request.read()
                )
            )
            return await self.handle(request, call)

        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:(?s:.*)}", record)
        return app

    @property
    def sends(self):
        return [call for call in self.calls if call.generates]

    @property
    def extras(self):
        """The paths of the calls that the proxy made of its own accord."""
        return [call.path for call in self.calls if not call.generates]


class Front(Recorder):
    """Forwards to the real server. `hooks` answer in its place, by path, or return None."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream
        self.hooks = {}

    async def handle(self, request, call):
        if (hook := self.hooks.get(request.path)) and (
            response := await hook(request, call)
        ) is not None:
            return response
        return await self.route(request, call)

    async def route(self, request, call):
        return await self.forward(request, call.path, call.body)

    def status_for(self, status, body):
        return status

    async def forward(self, request, path, body, stream=None):
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "X-Api-Key", "Content-Type")
            if name in request.headers
        }
        async with (
            aiohttp.ClientSession() as session,
            session.request(
                request.method, self.upstream + path, data=body, headers=headers
            ) as reply,
        ):
            kept = {"Content-Type": reply.headers["Content-Type"]}
            if stream is None and reply.content_type != "text/event-stream":
                answer = await reply.read()
                return web.Response(
                    status=self.status_for(reply.status, answer), body=answer, headers=kept
                )
            if stream is None:
                await (stream := web.StreamResponse(headers=kept)).prepare(request)
            async for chunk in reply.content.iter_any():
                await stream.write(chunk)
            return stream


def front_error(status, message):
    return web.json_response({"src": "llama-skein", "error": message}, status=status)


class Swap(Front):
    """Several names for the one real server, of which one at a time is loaded."""

    owner = "llama-swap"
    marker = ()

    def __init__(self, upstream, loading_seconds=None, models=("tiny", "org/tiny:q4", "other")):
        super().__init__(upstream)
        self.models = models
        self.loading_seconds = loading_seconds  # None: no loading stream
        self.loaded = None
        self.loads = []

    def real_id(self, name):
        return name if name in self.models else {"tiny-alias": "tiny"}.get(name)

    def load(self, model):
        if self.loaded != model:
            self.loaded = model
            self.loads.append(model)

    def listed(self, model):
        meta = {
            "llamaswap": {"type": "model"}
            | ({"aliases": ["tiny-alias"]} if model == "tiny" else {})
        }
        return {"meta": meta, "status": {"value": "loaded" if model == self.loaded else "unloaded"}}

    async def route(self, request, call):
        path = request.path
        if path in ("/v1/models", "/models"):
            common = {"object": "model", "created": 1, "owned_by": self.owner}
            data = [{"id": model, **common, **self.listed(model)} for model in self.models]
            return web.json_response({"data": data, "object": "list"})
        if path == "/running":
            return web.json_response(
                {"running": [{"model": self.loaded, "state": "ready"}] if self.loaded else []}
            )
        for model in self.models:
            if path.startswith(prefix := f"/upstream/{model}/"):
                self.load(model)
                return await self.forward(request, "/" + path.removeprefix(prefix), call.body)
        if request.method == "POST" and (call.generates or path.endswith("/count_tokens")):
            return await self.generate(request, call)
        return web.Response(status=404, text="404 page not found\n")

    def refuse(self, request, call, model):
        return None

    async def generate(self, request, call):
        if request.content_type != "application/json":
            return front_error(404, "no model id could be identified")
        if (model := self.real_id(call.json.get("model") or self.models[0])) is None:
            return front_error(404, "no router for requested model")
        if (refusal := self.refuse(request, call, model)) is not None:
            return refusal
        stream = None
        if self.loaded != model and self.loading_seconds is not None and call.json.get("stream"):
            await (
                stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            ).prepare(request)
            for text in ("━━━━━", "\n", "llama"):
                event = {"choices": [{"delta": {"reasoning_content": text}}], **dict(self.marker)}
                await stream.write(b"data: %b\n\n" % msgspec.json.encode(event))
                await asyncio.sleep(self.loading_seconds / 3)
        self.load(model)
        return await self.forward(request, call.path.replace("/v/", "/v1/"), call.body, stream)


class _Message(msgspec.Struct):
    role: str = ""
    content: msgspec.Raw = msgspec.Raw()


class _Guarded(msgspec.Struct):
    messages: list[_Message] = []


def guard_tokens(body):
    messages = msgspec.json.decode(body, type=_Guarded).messages
    return sum(len(message.content) + len(message.role) + 8 for message in messages) // 3


class Skein(Swap):
    owner = "llama-skein"
    marker = (("skein_loading", True),)

    def __init__(self, upstream, ctx, max_safe_ctx, **options):
        super().__init__(upstream, **options)
        self.ctx = ctx
        self.max_safe_ctx = self.guard = max_safe_ctx  # the guard caches it, so the two can differ
        self.header, self.error_type = "X-Skein-Max-Safe-Ctx", "exceed_context_size_error"
        self.loads_up_to = None
        self.key = None
        self.fit_open = asyncio.Event()
        self.fit_open.set()

    def listed(self, model):
        state = {
            "loaded": model == self.loaded,
            "state": "ready" if model == self.loaded else "stopped",
        }
        return {"context_length": self.ctx, **state} | (
            {"default": True} if model == self.models[0] else {}
        )

    def fit(self, model):
        return {
            "backend": "llamacpp",
            "configured_ctx": self.ctx,
            "max_safe_ctx": self.max_safe_ctx,
            "model": model,
        }

    def status_for(self, status, body):
        return 413 if status == 400 and b"exceed_context_size_error" in body else status

    async def route(self, request, call):
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return front_error(401, "unauthorized: invalid or missing API key")
        if request.path.startswith("/api/fit"):
            await self.fit_open.wait()
            if request.path == "/api/fit":
                return web.json_response({"models": [self.fit(model) for model in self.models]})
            model = self.real_id(request.path.removeprefix("/api/fit/"))
            return (
                web.json_response(self.fit(model)) if model else front_error(404, "model not found")
            )
        if (
            request.method == "PATCH"
            and (model := call.path.removeprefix("/api/models/config/"))
            and "/" not in model
        ):
            self.loaded = None
            asyncio.get_running_loop().call_later(0.4, setattr, self, "ctx", call.json["ctx_size"])
            return web.json_response({"id": model, "status": "updated"}, status=202)
        return await super().route(request, call)

    def refuse(self, request, call, model):
        if self.guard and (tokens := guard_tokens(call.body)) > self.guard:
            message = (
                f'prompt (~{tokens} tokens) exceeds the safe context for model "{model}" '
                f"on this host (max_safe_ctx {self.guard}); trim the prompt and retry"
            )
            error = {
                "message": message,
                "type": self.error_type,
                "code": "prompt_over_max_safe_ctx",
            }
            return web.json_response(
                {"error": error}, status=413, headers={self.header: str(self.guard)}
            )
        if self.loads_up_to and self.ctx > self.loads_up_to:
            # Not recorded: only llama-skein's legacy binary sends it.
            error = {
                "type": "context_too_large",
                "max_ctx": self.loads_up_to,
                "requested_ctx": self.ctx,
            }
            return web.json_response({"error": error}, status=413)
        return None


def answering(status=200, body=b"{}", content_type="application/json", headers=None):
    """A hook or handler that always gives one answer."""

    async def answer(request, call):
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(
            status=status, body=payload, headers={"Content-Type": content_type, **(headers or {})}
        )

    return answer


def streaming(*writes, pause=0.0, cut=False, kind="text/event-stream"):
    """A hook or handler that streams these writes, and then ends or is cut off."""

    async def answer(request, call):
        await (stream := web.StreamResponse(headers={"Content-Type": kind})).prepare(request)
        for write in writes:
            await stream.write(write)
            await asyncio.sleep(pause)
        if cut:
            request.transport.close()
        return stream

    return answer


def late(hook=None, seconds=0.5):
    async def answer(request, call):
        await asyncio.sleep(seconds)
        return hook and await hook(request, call)

    return answer


def once(hook):
    left = [hook]

    async def answer(request, call):
        return await left.pop()(request, call) if left else None

    return answer
