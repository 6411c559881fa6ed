"""What agents send, written as chat and converted to the other two APIs."""

import base64
import json
import random

SYSTEM = "You are a careful coding agent."
TASK = "Find out why the build fails, and fix it."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "read", "description": "Read a file.", "parameters": SCHEMA},
    }
]
_WORDS = (
    "the a of and to in build file test error line value returns when after before function module "
    "reads writes because should would window server request answer small large first last every"
)


def prose(words, seed=0):
    chosen = random.Random(seed).choices(_WORDS.split(), k=words)
    return " ".join(
        word + (".\n" if number % 13 == 12 else "") for number, word in enumerate(chosen)
    )


def code(lines, seed=0):
    """Source whose every line is its own."""
    words = random.Random(seed).choices(_WORDS.split()[6:], k=2 * lines)
    return "\n".join(
        f"{words[2 * n]}_{seed}_{n} = check_{words[2 * n + 1]}(server, window)"
        for n in range(lines)
    )


def noise(length, seed=0):
    return base64.b64encode(random.Random(seed).randbytes(length * 3 // 4)).decode()


DENSITIES = {
    "prose": lambda size, seed: prose(size, seed),
    "chinese": lambda size, seed: "".join(
        random.Random(seed).choices("构建失败因为文件缺少测试函数返回错误", k=size // 2)
    ),
    "digits": lambda size, seed: "".join(random.Random(seed).choices("0123456789", k=size)),
    "base64": lambda size, seed: noise(size * 4 // 3, seed),
    "blanks": lambda size, seed: f"{seed}" + " " * size * 40,
}


def user(content):
    return {"role": "user", "content": content}


def system(content, role="system"):
    return {"role": role, "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def image(length, seed=0):
    return {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + noise(length, seed)},
    }


def step(number, *results, arguments=None, tool="read", **fields):
    ids = [f"call_{number}_{part}" for part in range(len(results))]
    function = {
        "name": tool,
        "arguments": json.dumps(arguments or {"path": f"src/file_{number}.py"}),
    }
    calls = [{"id": id_, "type": "function", "function": function} for id_ in ids]
    answers = [
        {"role": "tool", "tool_call_id": id_, "content": text}
        for id_, text in zip(ids, results, strict=True)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": calls, **fields}, *answers]


def opening():
    return [{"role": "system", "content": SYSTEM}, user(TASK)]


def steps(numbers, words=200, **fields):
    return [
        message for number in numbers for message in step(number, prose(words, number), **fields)
    ]


def tool_loop(count=30, words=200):
    return opening() + steps(range(count), words)


def plain_chat(count, words):
    turns = [[assistant(prose(words, 2 * n)), user(prose(words, 2 * n + 1))] for n in range(count)]
    return opening() + [message for turn in turns for message in turn]


def _parts(text):
    return [
        {"type": "text", "text": text[: len(text) // 2]},
        {"type": "text", "text": text[len(text) // 2 :]},
    ]


def _changing(size):
    return [make(size, seed) for seed, make in enumerate(list(DENSITIES.values()) * 4)]


# Each is several times a window of 2048.
SHAPES = {
    "tool loop": tool_loop(),
    "parallel calls": opening()
    + [m for n in range(10) for m in step(n, *(prose(150, n + k) for k in range(4)))],
    "reasoning": opening() + steps(range(30), reasoning_content=prose(80), content="Reading."),
    "content parts": [user(_parts(TASK))]
    + [m for n in range(30) for m in step(n, _parts(prose(200, n)))],
    "tiny turns": plain_chat(500, 1),
    "huge newest result": tool_loop(3) + step(9, prose(9000)),
    "huge old arguments": opening()
    + step(9, "ok", arguments={"path": prose(9000)})
    + steps(range(2)),
    "huge newest arguments": tool_loop(2)
    + step(9, "ok", arguments={"path": "a.py", "text": prose(9000)}),
    "huge list of arguments": tool_loop(2) + step(9, "ok", arguments={"lines": list(range(3000))}),
    "one giant message": [user(prose(9000) + "Summarise the above.")],
    "second task": [
        *tool_loop(12),
        assistant("Fixed."),
        user("Now add a test."),
        *steps(range(20, 40)),
    ],
    "changing density": opening()
    + [m for n, text in enumerate(_changing(400)) for m in step(n, text)],
    "changing density in one text": [user("\n".join(_changing(500)))],
    **{f"giant {name}": [user(make(6000, 1))] for name, make in DENSITIES.items()},
}


_AWKWARD = [
    "<>&",
    "<b>&amp;</b>",
    '\\"\n\t\x01',
    "\u2028",
    "привет",
    "构建失败",
    "\U0001f9ea",
    "word ",
    "7",
    " ",
    "\\u003c",
]


def awkward(chance, api, window):
    """Messages and tools with markup, escapes and other scripts in every field, of any size."""
    count = chance.choice([1, 2, 8])
    most = window * chance.choice([0.2, 0.5, 1]) / count

    def text(share=1):
        parts = chance.sample(_AWKWARD, chance.choice([1, 2, 5]))
        return "a" + "".join(chance.choices(parts, k=int(most * share * chance.random() / 4)))

    messages = [{"role": "system", "content": text(0.1)[:150]}, user(TASK + text(0.2))]
    for number in range(count):
        arguments = {"path": text(0.1), text(0.1): [text(), 1e20, {"x": text(0.2)}]}
        said = {"content": text(0.2), "reasoning_content": text(0.2)}
        messages += step(number, text(), arguments=arguments, **said)
        messages += [assistant(text(0.2)), user(text(0.3))] * (chance.random() < 0.3)
    schema = {
        "type": "object",
        "properties": {"path": {"type": "string", "description": text(0.1)[:60]}},
    }
    return messages, declared(
        api, [{"name": "read", "description": text(0.1)[:60], "inputSchema": schema}]
    )


def declared(api, tools):
    """From the form in which an MCP server lists them."""

    def one(name, description, inputSchema):
        about = {"name": name, "description": description}
        if api == "messages":
            return about | {"input_schema": inputSchema}
        function = about | {"parameters": inputSchema}
        return {"type": "function"} | (function if api == "responses" else {"function": function})

    return [one(**each) for each in tools]


def request(api, messages, cap=2, **fields):
    tools = any(message.get("tool_calls") for message in messages)
    if api == "ollama":
        body = _chat(list(map(_native, messages)), tools)
        return {"model": "tiny", **body, "options": {"num_predict": cap}, "stream": False, **fields}
    body = {"chat": _chat, "messages": _anthropic, "responses": _responses}[api](messages, tools)
    return {
        "model": "tiny",
        **body,
        "max_output_tokens" if api == "responses" else "max_tokens": cap,
        **fields,
    }


def _chat(messages, tools):
    return {"messages": messages} | ({"tools": TOOLS} if tools else {})


def _native(message):
    """Calls have no ids there."""
    parts = _blocks(message["content"], "text", lambda url: {"image": url.split(",")[1]})
    functions = [call["function"] for call in message.get("tool_calls", [])]
    others = {
        "thinking": message.get("reasoning_content"),
        "images": [part["image"] for part in parts if "image" in part],
        "tool_calls": [
            {"function": each | {"arguments": json.loads(each["arguments"])}} for each in functions
        ],
    }
    said = {"role": message["role"], "content": "".join(part.get("text", "") for part in parts)}
    return said | {name: value for name, value in others.items() if value}


def _blocks(content, text_type, as_image):
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return [
        {**p, "type": text_type} if p["type"] == "text" else as_image(p["image_url"]["url"])
        for p in parts
    ]


def _anthropic(messages, tools):
    def picture(url):
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]},
        }

    body = {"messages": []} | (
        {"tools": [{"name": "read", "input_schema": SCHEMA}]} if tools else {}
    )
    previous = None
    for message in messages:
        role, content = message["role"], message["content"]
        blocks = _blocks(content, "text", picture)
        if role == "system" and previous is None:
            body["system"] = blocks
        elif (previous, role) == ("tool", "user"):  # as Claude Code sends an interruption
            body["messages"][-1]["content"] += blocks
        elif role == "tool":
            if previous != "tool":
                body["messages"].append(user([]))
            result = {
                "tool_use_id": message["tool_call_id"],
                "content": content if isinstance(content, str) else blocks,
            }
            body["messages"][-1]["content"].append({"type": "tool_result", **result})
        else:
            if thought := message.get("reasoning_content"):
                blocks.insert(0, {"type": "thinking", "thinking": thought, "signature": ""})
            for call in message.get("tool_calls", []):
                name, arguments = (
                    call["function"]["name"],
                    json.loads(call["function"]["arguments"]),
                )
                blocks.append(
                    {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}
                )
            body["messages"].append({"role": role, "content": blocks})
        previous = role
    body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return body


def _responses(messages, tools):
    def picture(url):
        return {"type": "input_image", "image_url": url}

    body = {"input": []} | (
        {"tools": [{"type": "function", "name": "read", "parameters": SCHEMA}]} if tools else {}
    )
    for message in messages:
        role, content, items = message["role"], message["content"], body["input"]
        parts = _blocks(content, "output_text" if role == "assistant" else "input_text", picture)
        if role == "system" and message is messages[0]:
            body["instructions"] = content
        elif role == "tool":
            output = content if isinstance(content, str) else parts
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": message["tool_call_id"],
                    "output": output,
                }
            )
        else:
            if thought := message.get("reasoning_content"):
                thinking = [{"type": "reasoning_text", "text": thought}]
                items.append({"type": "reasoning", "summary": [], "content": thinking})
            if parts:
                items.append({"type": "message", "role": role, "content": parts})
            for call in message.get("tool_calls", []):
                items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return body
