"""The three APIs, as far as the scripted backend needs them: requests in, replies out."""

import json
from dataclasses import dataclass

from tests.support.conversations import system

_SPEAKERS = ("system", "developer", "user")


@dataclass(frozen=True)
class Reply:
    number: int
    text: str
    call: tuple[str, str] | None  # a tool's name, and its arguments as JSON
    prompt_tokens: int
    reply_tokens: int


def api_of(path):
    return path.partition("?")[0].rpartition("/")[2]


def lost_in(prompt, chat):
    """The lines of system and user text that a rendered prompt lacks."""
    said = (each["content"] for each in chat["messages"] if each["role"] in _SPEAKERS)
    lines = (line.strip() for text in said for line in text.split("\n"))
    return [line for line in lines if line not in prompt]


def as_chat(api, body):
    """The messages and tools that llama-server makes of a request, before its template."""
    if api == "completions":
        messages = [each | {"content": _text(each.get("content"))} for each in body["messages"]]
        return {"messages": messages, "tools": body.get("tools") or []}
    if api == "messages":
        messages = _from_messages(body)
        tools = [(tool, tool.get("input_schema", {})) for tool in body.get("tools", [])]
    else:
        messages = _from_responses(body)
        functions = [tool for tool in body.get("tools", []) if tool["type"] == "function"]
        tools = [(tool, tool["parameters"]) for tool in functions]
    described = [
        {"name": tool["name"], "description": tool.get("description", ""), "parameters": schema}
        for tool, schema in tools
    ]
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": function} for function in described],
    }


def _text(content):
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


def _call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": _text(content)}


def _from_messages(body):
    messages = [system(_text(body["system"]))] if "system" in body else []
    for message in body["messages"]:
        parts = message["content"] if isinstance(message["content"], list) else []
        calls = [
            _call(part["id"], part["name"], json.dumps(part["input"]))
            for part in parts
            if part["type"] == "tool_use"
        ]
        said = {"role": message["role"], "content": _text(message["content"])}
        if calls or said["content"]:
            messages.append(said | ({"tool_calls": calls} if calls else {}))
        messages += [
            _result(part["tool_use_id"], part.get("content"))
            for part in parts
            if part["type"] == "tool_result"
        ]
    return messages


def _from_responses(body):
    messages = [system(body["instructions"])] if "instructions" in body else []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "message":
            messages.append({"role": item["role"], "content": _text(item["content"])})
        elif kind == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            call = _call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            messages.append(_result(item["call_id"], item["output"]))
    return messages


def encode(api, reply, streamed):
    """The reply's content type and bytes."""
    whole, events = {"completions": _chat, "messages": _messages, "responses": _responses}[api](
        reply
    )
    if not streamed:
        return "application/json", json.dumps(whole).encode()
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ]
    if api == "completions":
        lines.append("data: [DONE]\n\n")
    return "text/event-stream", "".join(lines).encode()


def _chat(reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.call:
        message["tool_calls"] = [{"index": 0, **_call(f"call_{reply.number}", *reply.call)}]
    ending = {"index": 0, "finish_reason": "tool_calls" if reply.call else "stop"}
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.reply_tokens,
        "total_tokens": reply.prompt_tokens + reply.reply_tokens,
    }
    head = {"id": f"chatcmpl-{reply.number}", "created": 1, "model": "tiny"}
    chunk = head | {"object": "chat.completion.chunk"}
    whole = {"object": "chat.completion", "choices": [ending | {"message": message}]}
    return head | whole | {"usage": usage}, [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        chunk | {"choices": [ending | {"delta": {}}]},
        chunk | {"choices": [], "usage": usage},
    ]


def _messages(reply):
    text = {"type": "text", "text": reply.text}
    blocks = [(text, text | {"text": ""}, {"type": "text_delta", "text": reply.text})]
    if reply.call:
        name, arguments = reply.call
        use = {"type": "tool_use", "id": f"call_{reply.number}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
        blocks.append((use | {"input": json.loads(arguments)}, use, delta))
    ending = {"stop_reason": "tool_use" if reply.call else "end_turn", "stop_sequence": None}
    usage = {"cache_read_input_tokens": 0, "input_tokens": reply.prompt_tokens, "output_tokens": 0}
    written = {"output_tokens": reply.reply_tokens}
    head = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant", "model": "tiny"}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage}}]
    for index, (_, start, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events.append({"type": "message_delta", "delta": ending, "usage": written})
    events.append({"type": "message_stop"})
    content = [block for block, _, _ in blocks]
    return head | ending | {"content": content, "usage": usage | written}, events


def _responses(reply):
    """As from llama-server, the status is `completed` even where the window cut the reply."""
    text = [{"type": "output_text", "text": reply.text}]
    items = [{"type": "message", "id": f"msg_{reply.number}", "role": "assistant", "content": text}]
    if reply.call:
        name, arguments = reply.call
        call = {"call_id": f"call_{reply.number}", "name": name, "arguments": arguments}
        items.append({"type": "function_call", **call})
    items = [item | {"status": "completed"} for item in items]
    usage = {
        "input_tokens": reply.prompt_tokens,
        "output_tokens": reply.reply_tokens,
        "total_tokens": reply.prompt_tokens + reply.reply_tokens,
    }
    head = {"id": f"resp_{reply.number}", "object": "response"}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": whole},
    ]
