"""Whether real chat templates accept trimmed prompts: `python -m tests.bench.templates FILE...`.

llama.cpp keeps such files in `models/templates`. A real llama-server renders each prompt. A shape
that a template refuses even untrimmed is left out. The server also starts a reply to a list of MCP
tools after each stage of slimming, which has it build a grammar from them.
"""

import json
import sys
import urllib.error
from pathlib import Path

from scripts.llama import DIRECT
from skein_proxy.apis import CHAT
from skein_proxy.apis.tool_list import ToolList
from skein_proxy.trim.opening.tool_use import Use
from skein_proxy.trim.opening.tools import STAGES
from tests.support.conversations import (
    SHAPES,
    assistant,
    code,
    declared,
    opening,
    step,
    steps,
    user,
)
from tests.support.servers import start_tiny
from tests.support.tools import prefixed, server_lists
from tests.support.trimming import APIS, in_chat_form, read, request, send


def many_tasks():
    messages = opening()
    for task in range(8):
        messages += steps(range(10 * task, 10 * task + 4), reasoning_content="Let me look.")
        messages += step(10 * task + 5, "ok", tool="write", arguments={"text": code(60, task)})
        messages += [assistant(f"Task {task} is done."), user(f"What is in check_{task} now?")]
    return messages


def renders(url, chat):
    # Mistral's templates insist on ids of nine letters and digits.
    text, ids = json.dumps(chat, default=lambda raw: json.loads(bytes(raw))), set()
    for message in chat["messages"]:
        ids.update(call["id"] for call in message.get("tool_calls", []))
    for number, id_ in enumerate(sorted(ids)):
        text = text.replace(f'"{id_}"', f'"{number:09}"')
    try:
        with DIRECT.open(f"{url}/apply-template", text.encode()):
            return True
    except urllib.error.HTTPError:
        return False


def prompts():
    """Each shape on each API, in chat form: whole, and trimmed."""
    for messages in [*SHAPES.values(), many_tasks()]:
        for api in APIS:
            whole, _ = read(api, request(api, messages))
            chat = {**whole.options, "messages": in_chat_form(whole, whole.messages)}
            yield chat, {**chat, "messages": send(messages, 1792, api=api).messages}


def slimmed_lists():
    tools = sent = ToolList(CHAT, json.dumps(declared("chat", prefixed(server_lists()))).encode())
    for stage in STAGES:
        tools = tools.slimmed(stage, sent, Use(frozenset(each.name for each in sent.tools[::50])))
        yield json.loads(tools.text)


def takes(url, tools):
    """A call is required, so that the grammar is in force from the first token."""
    body = {"messages": [user("hi")], "tools": tools, "tool_choice": "required", "max_tokens": 1}
    try:
        with DIRECT.open(f"{url}/v1/chat/completions", json.dumps(body).encode()):
            return True
    except urllib.error.HTTPError as error:
        print(error.read()[:300], file=sys.stderr)
        return False


def main(files):
    pairs, failures = list(prompts()), 0
    print(f"| Template | Accepted whole | Of those, trimmed | Of {len(STAGES)} lists of tools |")
    print("|---|---|---|---|")
    for file in files:
        server = start_tiny(65536, template=file)
        try:
            trimmed = [after for before, after in pairs if renders(server.url, before)]
            accepted = sum(renders(server.url, chat) for chat in trimmed)
            lists = sum(takes(server.url, tools) for tools in slimmed_lists())
        finally:
            server.stop()
        print(f"| {file.stem} | {len(trimmed)} | {accepted} | {lists} |", flush=True)
        failures += len(trimmed) - accepted + len(STAGES) - lists
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(list(map(Path, sys.argv[1:])))))
