"""Stand-ins for servers that the tests cannot start, in front of a real llama-server.

That one's window is the true one. Where it refuses a prompt, each does what its own server would.
"""

import json
import re

import aiohttp
import msgspec
from aiohttp import web

from tests.support import wire
from tests.support.client import PATHS
from tests.support.conversations import request as request_for
from tests.support.conversations import user
from tests.support.doubles import Front, streaming
from tests.support.trimming import read

WINDOW = 2048
APIS = {path: api for api, path in PATHS.items()}
_RAISED = re.compile(rb'Jinja Exception: ([^"]+)')


def listing(**fields):
    return {"object": "list", "data": [{"id": "tiny", "object": "model", **fields}]}


class Generic(Front):
    """Cuts silently, down to a few tokens. `reports` are the routes that it has."""

    def __init__(self, upstream, reports=None):
        super().__init__(upstream)
        self.window = WINDOW  # as it reports it
        self.overflows = 0
        self._reports = reports

    def reports(self):
        return self._reports

    async def route(self, request, call):
        if request.path in self.reports():
            return web.json_response(self.reports()[request.path])
        if request.path not in APIS:
            return await self.other(request, call)
        response = await self.forward(request, call.path, call.body)
        if response.status == 400 and b"exceed_context_size_error" in response.body:
            self.overflows += 1
            return await self.overflow(request, call)
        return response

    async def other(self, request, call):
        return web.json_response({"detail": "Not Found"}, status=404)

    async def overflow(self, request, call):
        kept = {name: call.json[name] for name in ("stream", "stream_options") if name in call.json}
        cut = request_for(APIS[request.path], [user("the end")], **kept)
        return await self.forward(request, call.path, json.dumps(cut))

    async def ask(self, path, body):
        async with (
            aiohttp.ClientSession() as session,
            session.post(self.upstream + path, json=body, raise_for_status=True) as reply,
        ):
            return await reply.json()

    async def tokens(self, body):
        text = body.get("prompt") or (await self.ask("/apply-template", body))["prompt"]
        return (await self.ask("/tokenize", {"content": text}))["tokens"]


class LmStudio(Generic):
    """From its REST documentation, and its bug tracker for its errors."""

    def __init__(self, upstream, loaded=True, api="v1"):
        super().__init__(upstream)
        self.loaded = loaded
        self.api = api

    def reports(self):
        instance = {"id": "tiny", "config": {"context_length": self.window, "parallel": 4}}
        model = {"type": "llm", "max_context_length": 131072}
        newer = model | {"key": "tiny", "loaded_instances": [instance] * self.loaded}
        older = model | {"id": "tiny", "state": "loaded" if self.loaded else "not-loaded"}
        older |= {"loaded_context_length": self.window} if self.loaded else {}
        native = {"v1": {"models": [newer]}, "v0": {"object": "list", "data": [older]}}[self.api]
        return {
            "/v1/models": listing(owned_by="organization_owner"),
            f"/api/{self.api}/models": native,
        }

    async def route(self, request, call):
        self.loaded |= call.generates
        response = await super().route(request, call)
        if response.status == 200 or not (raised := _RAISED.search(response.body)):
            return response
        said = (
            f'Error rendering prompt with jinja template: "{raised[1].decode()}".\n\n'
            "This is usually an issue with the model's prompt template."
        )
        if not call.json.get("stream"):
            return web.json_response({"error": said}, status=400)
        event = json.dumps({"error": {"message": said}, "message": said})
        return web.Response(
            text=f"event: error\ndata: {event}\n\n", content_type="text/event-stream"
        )

    async def other(self, request, call):
        said = f"Unexpected endpoint or method. ({call.method} {call.path}). Returning 200 anyway"
        return web.json_response({"error": said})


class IkLlama(Generic):
    """With two slots, so that the size in its list is twice the window."""

    def reports(self):
        meta = {"n_ctx_train": 131072}
        return {"/v1/models": listing(owned_by="llamacpp", meta=meta, max_model_len=2 * WINDOW)}

    async def other(self, request, call):
        return await self.forward(request, call.path, call.body)


class KoboldCpp(Generic):
    def reports(self):
        return {
            "/v1/models": listing(owned_by="koboldcpp", status={"value": "loaded"}),
            "/props": {"total_slots": 1, "default_generation_settings": {"n_ctx": self.window}},
        }


class Refusing(Generic):
    """It refuses with OpenAI's code."""

    async def overflow(self, request, call):
        return web.json_response({"error": {"code": "context_length_exceeded"}}, status=400)


class TabbyApi(Refusing):
    def reports(self):
        props = {"default_generation_settings": {"n_ctx": self.window}}
        return {"/v1/models": listing(owned_by="tabbyAPI"), "/props": props}


class Lemonade(Refusing):
    def reports(self):
        return {
            "/v1/models": listing(owned_by="lemonade", context_length=self.window),
            "/api/version": {"version": "0.16.1"},
            "/api/ps": {"models": [{"name": "tiny:latest"}]},
        }


class SgLang(Generic):
    """The prompt and the whole cap must fit together."""

    def reports(self):
        return {"/v1/models": listing(owned_by="sglang", max_model_len=self.window)}

    async def route(self, request, call):
        if request.path != PATHS["chat"]:
            return await super().route(request, call)
        size, cap = len(await self.tokens(call.json)), call.json.get("max_tokens", 0)
        if size + cap < self.window:
            return await self.forward(request, call.path, json.dumps(call.json | {"max_tokens": 2}))
        self.overflows += 1
        message = (
            f"Requested token count exceeds the model's maximum context length of {self.window} "
            f"tokens. You requested a total of {size + cap} tokens: {size} tokens from the input "
            f"messages and {cap} tokens for the completion."
        )
        if size >= self.window:
            message = (
                f"The input ({size} tokens) is longer than the model's context length "
                f"({self.window} tokens)."
            )
        error = {"object": "error", "message": message, "type": "BadRequest", "code": 400}
        return web.json_response(error, status=400)


class Vllm(Generic):
    """Its list and its refusals are recorded. `counts_cap` is from the source of release 0.16."""

    counts_cap = False

    def reports(self):
        return {"/v1/models": json.loads(wire.recorded("vllm/models")["body"])}

    async def route(self, request, call):
        if self.counts_cap and request.path == PATHS["chat"]:
            size, cap = len(await self.tokens(call.json)), call.json["max_tokens"]
            if size + cap > WINDOW:
                message = (
                    f"You passed {size} input tokens and requested {cap} output tokens. However, "
                    f"the model's context length is only {WINDOW} tokens"
                )
                error = {"message": message, "type": "BadRequestError", "param": "input_tokens"}
                return web.json_response({"error": error}, status=400)
        return await super().route(request, call)

    async def other(self, request, call):
        if request.path == "/detokenize":
            return web.json_response({"prompt": (await self.ask(call.path, call.json))["content"]})
        if request.path == "/tokenize" and call.json.keys() & {"prompt", "messages"}:
            tokens = await self.tokens(call.json)
            counted = {"count": len(tokens), "max_model_len": WINDOW, "tokens": tokens}
            return web.json_response(counted)
        return await super().other(request, call)

    async def overflow(self, request, call):
        case = wire.recorded(f"vllm/overflow-{APIS[request.path]}")
        return web.Response(status=case["status"], body=case["body"], headers=case["headers"])


class Omlx(Generic):
    """From its source. `memory` is the most tokens that its memory guard lets through.

    With `is_late`, that guard acts in mid-prefill, when the 200 and its preamble have gone out.
    """

    memory, is_late, lists_window, counts_cap = WINDOW, False, True, False

    def reports(self):
        window = {"max_model_len": self.window} if self.lists_window else {}
        return {"/v1/models": listing(owned_by="omlx", **window)}

    async def other(self, request, call):
        if request.path != "/tokenize" or not self.lists_window:
            return await super().other(request, call)
        tokens = await self.tokens(call.json)
        return web.json_response({"count": len(tokens), "tokens": tokens})

    async def route(self, request, call):
        if request.path not in APIS:
            return await super().route(request, call)
        api, cap = APIS[request.path], call.json.get("max_tokens", 0)
        document, _ = read(api, call.json)
        chat = json.loads(msgspec.json.encode(document.as_chat(document.messages)))
        size = len(await self.tokens(chat))
        error = {"type": "invalid_request_error", "param": None, "code": None}
        if size > WINDOW:
            said = f"Prompt too long: {size} tokens exceeds max context window of {WINDOW} tokens"
        elif self.counts_cap and api == "chat" and size + cap > WINDOW:
            said = f"max_tokens={cap} exceeds available_tokens={WINDOW - size}"
        elif size > self.memory:
            said = "oMLX prefill memory guard rejected this prompt: Prefill would require more."
            error["code"] = "prefill_memory_exceeded"
        else:
            return await self.forward(request, call.path, json.dumps(call.json | {"max_tokens": 2}))
        self.overflows += 1
        error["message"] = said
        if not (self.is_late and error["code"]):
            return web.json_response({"error": error}, status=400)
        if not call.json.get("stream"):
            body = json.dumps({"error": error, "type": "error"}).encode()
            return await streaming(b" ", b" ", body, kind="application/json")(request, call)
        events = (b"data: %b\n\n" % json.dumps(each).encode() for each in _aborted(api, error))
        return await streaming(*events, pause=0.3)(request, call)


def _aborted(api, error):
    if api == "chat":
        empty = [{"index": 0, "delta": {"content": ""}, "finish_reason": None}]
        role = [{"index": 0, "delta": {"role": "assistant"}}]
        return [{"model": "keepalive", "choices": empty}, {"choices": role}, {"error": error}]
    if api == "messages":
        failed = {"type": "error", "error": {"type": error["type"], "message": error["message"]}}
        return [{"type": "ping"}, {"type": "message_start", "message": {}}, failed]
    begun = [{"type": f"response.{name}", "response": {}} for name in ("created", "in_progress")]
    return [*begun, {"type": "response.failed", "response": {"error": error}}]
