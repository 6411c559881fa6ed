"""OpenAI responses. One assistant turn is several items: reasoning, a message, and calls."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    StreamState,
    call_pieces,
    chat_call,
    objects,
    reasoning_field,
    reasoning_pieces,
    role_of,
    string,
)
from skein_proxy.apis.framing import named_event
from skein_proxy.trim.conversation import Kind, Message, Role

_EMPTY = {"id": "", "object": "response", "created_at": 0, "status": "in_progress", "output": []}


class Responses(ConversationApi):
    name = "responses"
    paths = ("/responses",)
    last_event = re.compile(rb'"type": ?"response\.(completed|incomplete|failed)"')
    prompt_usage = ("input_tokens",)
    reply_usage = "output_tokens"
    may_be_stored = True
    may_hide_cut = True
    id_prefix = "resp_"
    thought = re.compile(rb'"type": ?"reasoning"')
    answer = re.compile(rb'"type": ?"(?:output_text|response\.output_text\.delta|function_call)"')
    joins_assistant_items = True
    messages_field = "input"
    system_field = "instructions"
    text_type = "input_text"
    text_types = ("input_text", "output_text", "reasoning_text", "summary_text", "text")
    media_types = ("input_image", "input_file", "input_audio")

    def as_cut_off(self, reply: Json, client: str) -> Json | None:
        if reply.get("type") == "response.completed" and isinstance(reply.get("response"), dict):
            marked = self.as_cut_off(reply["response"], client)
            # Codex exits on the API's own event for this, but takes the status inside the other.
            kind = reply["type"] if client.lower().startswith("codex") else "response.incomplete"
            return marked and {**reply, "type": kind, "response": marked}
        if reply.get("status") != "completed":
            return None
        match reply:
            case {"output": [*earlier, dict(last)]}:
                reply = {**reply, "output": [*earlier, {**last, "status": "incomplete"}]}
        details = {"reason": "max_output_tokens"}
        return {**reply, "status": "incomplete", "incomplete_details": details}

    def stopped_at_length(self, reply: Json) -> bool:
        match reply.get("response", reply):
            case {"incomplete_details": {"reason": "max_output_tokens"}}:
                return True
        return False

    def error_event(self, error: Json, status: int, client: str) -> bytes:
        """Return two events, `error` and `response.failed`.

        The official client raises on the first, if it has an `error` field. Codex reads the second.
        """
        cause = {"code": str(error.get("code")), "message": error.get("message")}
        failed = {**_EMPTY, "status": "failed", "error": cause}
        return named_event({**error, "type": "error", "error": error}) + named_event(
            {"type": "response.failed", "response": failed, "error": error}
        )

    def empty_event(self, stage: StreamState, model: str, reply_id: str) -> bytes:
        if (
            stage is StreamState.ANSWERING
        ):  # a client may take a `response` for all that there is so far
            return named_event({"type": "keepalive"})
        kind = "response.created" if stage is StreamState.NEW else "response.in_progress"
        response = _EMPTY | {"id": reply_id, "model": model}
        return named_event({"type": kind, "response": response})

    def as_continuing(self, event: Json, reply_id: str) -> Json | None:
        """Return the server's event with our reply id, and not as a second `response.created`.

        A stream has only one such event, and the official client raises if the reply's id changes.
        """
        if not (isinstance(event.get("response"), dict) and isinstance(event.get("type"), str)):
            return None
        kind = event["type"].replace("response.created", "response.in_progress")
        return event | {"type": kind, "response": event["response"] | {"id": reply_id}}

    def new_message(self, role: str, text: str) -> Json:
        part = {"type": "output_text" if role == "assistant" else self.text_type, "text": text}
        return {"type": "message", "role": role, "content": [part]}

    def end_of_result(self, message: Json) -> tuple[Json, str]:
        return message, "output" if "output" in message else "content"

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        previous = Role.USER
        for item in messages:
            message = self._read_item(item, joined=previous is Role.ASSISTANT)
            previous = message.role
            yield message

    def _read_item(self, item: Json, joined: bool) -> Message:
        kind = string(item.get("type", "message"))
        ids = [str(item["call_id"])] if "call_id" in item else []
        call = str(item.get("call_id"))
        if kind == "message":
            role = role_of(item)
            pieces = self.read_message(role, item.get("content"))
            return Message(role, pieces, joined=joined and role is Role.ASSISTANT)
        if kind.endswith("_output"):
            known = kind in ("function_call_output", "custom_tool_call_output")
            output = item.get("output") if known else None
            pieces = list(self.read_content(output, ("output",), Kind.RESULT, call))
            return Message(Role.TOOL, pieces, answers=ids)
        if kind == "reasoning":
            pieces = reasoning_pieces(
                self.read_content(item.get("content"), ("content",), Kind.REASONING),
                self.read_content(item.get("summary"), ("summary",), Kind.REASONING),
                reasoning_field(item, "encrypted_content"),  # a local server puts plain text there
            )
        elif kind == "function_call":
            string(item.get("arguments"))
            pieces = call_pieces(item, (), call, "arguments")
        elif kind == "custom_tool_call":
            pieces = call_pieces(item, (), call, "input", free_text=True)
        else:
            pieces = []  # an unknown item stays or goes with its step
        return Message(Role.ASSISTANT, pieces, calls=ids, joined=joined)

    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        turns: list[Json] = []
        for item, message in zip(messages, self.read(messages), strict=True):
            is_message = item.get("type", "message") == "message"
            if message.role is Role.TOOL and not is_message:
                output = self.text_parts(item["output"]) if message.pieces else ""
                turns.append(
                    {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
                )
                continue
            if not message.joined:
                turns.append({"role": item["role"] if is_message else "assistant", "content": []})
            turn = turns[-1]
            if is_message:
                text = self.text_parts(item.get("content"))
                turn["content"] += (
                    [{"type": "text", "text": text}] if isinstance(text, str) else text
                )
            for piece in message.pieces:
                if piece.kind is Kind.REASONING:
                    turn["reasoning_content"] = turn.get("reasoning_content", "") + piece.text
                elif piece.kind in (Kind.ARGUMENTS, Kind.INPUT):
                    arguments = piece.text
                    if piece.kind is Kind.INPUT:
                        arguments = msgspec.json.encode({"input": piece.text}).decode()
                    call = chat_call(item.get("call_id"), item["name"], arguments)
                    turn.setdefault("tool_calls", []).append(call)
        return iter(turns)

    def functions_in(self, tools: Sequence[Json]) -> Iterator[tuple[str, Json]]:
        for tool in tools:
            if tool.get("type") == "namespace":
                # Codex puts its own tools for sub-agents in a namespace too.
                server = str(tool.get("name")).partition("mcp__")[2].strip("_")
                yield from ((server, inner) for inner in objects(tool.get("tools") or []))
            elif "name" in tool:
                yield "", tool

    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]:
        return [
            {
                "type": "function",
                "function": {key: value for key, value in tool.items() if key != "type"},
            }
            for tool in tools
            if tool.get("type") == "function"
        ]
