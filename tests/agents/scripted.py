"""A backend that plays a tool loop. The test models cannot call tools, so only its counts and refusals are real."""

import json

import aiohttp

from tests.support.doubles import Front, answering, streaming

SUMMARY = "SCRIPTED-SUMMARY of the files read so far."
FINISHED = "SCRIPTED-FINISH"


def sse(*events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return [
        f"{name}data: {json.dumps(event)}\n\n".encode()
        for name, event in zip(named, events, strict=True)
    ]


def chat_stream(number, text, call, tokens):
    delta = {"role": "assistant", "content": text}
    if call:
        delta["tool_calls"] = [
            {"index": 0, "id": f"call_{number}", "type": "function", "function": call}
        ]
    chunk = {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "tiny",
    }
    usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
    return [
        *sse(
            {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {
                **chunk,
                "choices": [
                    {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
                ],
            },
            {**chunk, "choices": [], "usage": usage},
        ),
        b"data: [DONE]\n\n",
    ]


def responses_stream(number, text, call, tokens):
    thought = [{"type": "reasoning_text", "text": "Next."}]
    items = [
        {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": [],
            "content": thought,
            "encrypted_content": "",
        },
        {
            "type": "message",
            "id": f"msg_{number}",
            "role": "assistant",
            "content": [{"type": "output_text", "text": text}],
        },
        *([{"type": "function_call", "call_id": f"call_{number}", **call}] if call else []),
    ]
    usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
    return sse(
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {
            "type": "response.completed",
            "response": {"id": f"resp_{number}", "output": items, "usage": usage},
        },
    )


class Scripted(Front):
    def __init__(self, upstream, script):
        super().__init__(upstream)
        self.script = list(script)  # the tool calls that are still to be made
        self.errors = []
        self.results_seen = set()
        self.compacted = False

    async def route(self, request, call):
        if not call.generates:
            return await super().route(request, call)
        body, is_chat = call.json, "messages" in call.json
        probe = {key: value for key, value in body.items() if key != "stream_options"}
        probe |= {"stream": False, "n_predict": 1, "tool_choice": "none"}
        async with (
            aiohttp.ClientSession() as session,
            session.post(self.upstream + call.path, json=probe) as reply,
        ):
            real = await reply.json()
        if reply.status != 200:
            # opencode's own request for a title has two user messages, which the strict template refuses.
            if (
                b"to save context" in call.body
                or real["error"]["type"] == "exceed_context_size_error"
            ):
                self.errors.append(real)
            return await answering(reply.status, real)(request, call)
        newest = json.dumps(body["messages" if is_chat else "input"][-1])
        text, tool = SUMMARY, None
        if body.get("tools") and "CONTEXT CHECKPOINT COMPACTION" not in newest:
            self.compacted |= SUMMARY.encode() in call.body
            text, tool = ("Reading.", self.script.pop(0)) if self.script else (FINISHED, None)
        self.results_seen |= {part[:2] for part in call.body.decode().split("END-OF-FILE-")[1:]}
        tokens = real["usage"]["prompt_tokens" if is_chat else "input_tokens"]
        writes = (chat_stream if is_chat else responses_stream)(len(self.calls), text, tool, tokens)
        return await streaming(*writes)(request, call)
