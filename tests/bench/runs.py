"""Recorded agent runs, and how much of what an agent did next was in the prompt that it got."""

import json
import lzma
import re
import urllib.request
from bisect import bisect
from collections import Counter
from functools import cache
from itertools import accumulate

FILE = (
    r"[A-Za-z_][\w-]*\.(?:py|go|tsx?|jsx?|rs|mdx?|json|ya?ml|toml|sh|css|html|txt|c|h|cpp|java)\b"
)
NAME = re.compile(FILE + r"|[A-Za-z_]\w{5,}", re.ASCII)
NOT_A_PLAIN_WORD = re.compile(r"[a-zA-Z][_.][a-zA-Z]|[a-z][A-Z]")
FRAME, CALL_FRAME = 5, 20  # tokens that a chat template adds to a message, and to a call
TASK = "THE-USERS-TASK"  # stands for it in an opening
CUT = 500  # cached tokens that a turn must lose to count as a cut
ASKED_FOR = 6  # turns on which each question is scored, from its own


def load(path, openings=None):
    """`openings` is a folder from `openings.py`. A run whose agent has tools then gets its own."""
    questions = path.parent / "questions" / path.name.removesuffix(".xz")
    asked = json.loads(questions.read_text()) if questions.exists() else []
    run = {**json.loads(lzma.decompress(path.read_bytes())), "questions": asked, "tools": []}
    run["task"] = 1  # the index of the message that has it
    if openings and run["style"] == "tools":
        opening = json.loads((openings / f"{run['agent']}.json").read_text())
        for at, message in enumerate(opening["messages"]):
            for part in (part for part in message["content"] if part["text"] == TASK):
                part["text"], run["task"] = run["messages"][1]["content"], at
        run["messages"][:2], run["tools"] = opening["messages"], opening["tools"]
    return run


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings(inner)


@cache
def _strings_in(arguments):
    return list(strings(json.loads(arguments)))


def arguments_of(message):
    return [call["function"]["arguments"] for call in message.get("tool_calls") or []]


def action_of(message):
    return [text for arguments in arguments_of(message) for text in _strings_in(arguments)]


def text_of(message):
    return "\n".join([*_content_of(message), *action_of(message)])


def _content_of(message):
    content = message.get("content") or ""
    return [content] if isinstance(content, str) else [part["text"] for part in content]


def needs(action, history):
    """The names and the lines that an action takes from the history."""
    names = {
        name for part in action for name in NAME.findall(part) if NOT_A_PLAIN_WORD.search(name)
    }
    texts = (part for part in action if "\n" in part.strip())
    rows = (row.lstrip("+- \t").rstrip() for text in texts for row in text.splitlines())
    lines = {row for row in rows if len(row) >= 24 and not row.startswith("***")}
    return [name for name in names if name in history], [row for row in lines if row in history]


def settings_of(name, history):
    """The name with the text around it, at each of its places. A bare list of names shows none."""
    found, at = set(), len(history)
    while (at := history.rfind(name, 0, at)) >= 0:
        before = history[max(at - 20, 0) : at].rpartition("\n")[2]
        after = history[at + len(name) : at + len(name) + 20].partition("\n")[0]
        found.add(re.sub(r"^[\W\d]+", "", before) + name + after.rstrip())
    return found


def turns(run):
    """For each request: how many messages it has, what the reply needed, and the user's words."""
    messages, history, words = run["messages"], "", []
    has_tools = run["style"] == "tools"
    first_reply = next(at for at, each in enumerate(messages) if each["role"] == "assistant")
    for index, message in enumerate(messages):
        text = text_of(message)
        if index < first_reply:  # the opening is no part of the history, but for the task
            text = _content_of(message)[-1] if index == run["task"] else ""
        if message["role"] == "assistant" and messages[index - 1]["role"] != "assistant":
            names, lines = needs(action_of(message) if has_tools else [text], history)
            yield index, {name: settings_of(name, history) for name in names}, lines, list(words)
        if message["role"] == "user" and has_tools and 20 <= len(text) <= 600:
            words.append(text.strip())
        if message["role"] != "system":
            history += "\n" + text


class Tokens:
    """Counts with a llama-server's tokenizer, and each text only once."""

    def __init__(self, url):
        self._url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.known = {"": 0}

    def count(self, texts):
        new = [text for text in dict.fromkeys(texts) if text not in self.known]
        if new:
            # The server hands back a token id as it is, so one that cannot occur parts the texts.
            body = {"content": [item for text in new for item in (text, -1)]}
            with self._opener.open(f"{self._url}/tokenize", json.dumps(body).encode()) as reply:
                tokens = json.load(reply)["tokens"]
            start = 0
            for text in new:
                end = tokens.index(-1, start)
                self.known[text], start = end - start, end + 1
        return [self.known[text] for text in texts]

    def of_messages(self, messages):
        counts = self.count([_as_read(message) for message in messages])
        frames = (FRAME + CALL_FRAME * len(arguments_of(message)) for message in messages)
        return [count + frame for count, frame in zip(counts, frames, strict=True)]

    def of_tools(self, tools):
        return sum(self.count([json.dumps(tool, ensure_ascii=False) for tool in tools]))

    def cached(self, before, after):
        """The tokens at the start of one prompt that the one before it had too."""
        pairs = enumerate(zip(before, after, strict=False))
        same = next((n for n, (old, new) in pairs if old != new), min(len(before), len(after)))
        texts = [_as_read(prompt[same]) for prompt in (before, after) if same < len(prompt)]
        shared = _shared_start(*texts) if len(texts) == 2 else ""
        return sum(self.of_messages(after[:same])) + self.count([shared])[0]


def _shared_start(first, second):
    longest = min(len(first), len(second))
    return first[: bisect(range(1, longest + 1), False, key=lambda n: first[:n] != second[:n])]


def _as_read(message):
    return "".join([*_content_of(message), *arguments_of(message)])


class Checkpoints:
    """Where llama-server can resume a hybrid model's prompt: at few places, by these rules."""

    MOST, APART, NEAR_END = 32, 8192, (516, 4)

    def __init__(self):
        self._places, self._size = [], 0

    def read(self, size, cached, users):
        """Return the tokens that it must read. `users` are the places where user messages start."""
        resumed = cached
        if cached < self._size:
            self._places = [at for at in self._places if at <= cached]
            resumed = max(self._places, default=0)
        always = {*users[-1:], *(size - offset for offset in self.NEAR_END)}
        for at in sorted({*users, *always} - set(self._places)):
            is_apart = not self._places or at > self._places[-1] + self.APART
            if at >= max(resumed, 1) and (at in always or is_apart):
                self._add(at, resumed)
        self._size = size
        return size - resumed

    def _add(self, new, resumed):
        """A full list loses old checkpoints that are near the one before, until it has room."""
        places, index = self._places, 1
        while len(places) + 1 >= self.MOST and index < len(places):
            if places[index] <= min(places[index - 1] + self.APART, resumed):
                del places[index]
            else:
                index += 1
        self._places = [*places, new][-self.MOST :]


def score(run, run_turns, trimmer, tokens, ceiling, tools):
    """Plays the run through `trimmer`, and scores every turn whose history is over the ceiling.

    `trimmer` takes a number of the run's messages. `tools` are the tokens in the tools as sent.
    """
    total, previous, previous_size, previous_sent = Counter(), [], 0, 0
    sizes, checkpoints = tokens.of_messages(run["messages"]), Checkpoints()
    for turn, (length, names, lines, words) in enumerate(run_turns, 1):
        size, sent = tokens.of_tools(run["tools"]) + sum(sizes[:length]), trimmer(length)
        *starts, sent_size = accumulate(tokens.of_messages(sent), initial=tools)
        users = [at for at, each in zip(starts, sent, strict=True) if each["role"] == "user"]
        cached = tools * bool(previous) + tokens.cached(previous, sent)
        hybrid = checkpoints.read(sent_size, cached, users)
        if size > ceiling:
            prompt = "\n".join(map(text_of, sent))
            names_lost = sum(
                name not in prompt or not any(setting in prompt for setting in settings)
                for name, settings in names.items()
            )
            lines_lost = sum(line not in prompt for line in lines)
            needed = len(names) + len(lines)
            for each in (each for each in run["questions"] if 0 <= turn - each["turn"] < ASKED_FOR):
                kind = "orders" if each["type"] == "order" else "facts"
                is_lost = not any(evidence in prompt for evidence in each["evidence"])
                total.update({kind: 1, f"{kind}_lost": is_lost})
            total.update(
                turns=1,
                needy=bool(needed),
                lost=(names_lost + lines_lost) / max(needed, 1),
                names=len(names),
                names_lost=names_lost,
                lines=len(lines),
                lines_lost=lines_lost,
                words=len(words),
                words_kept=sum(said in prompt for said in words),
                cuts=previous_sent - cached > CUT,
                read=sent_size - cached,
                hybrid=hybrid,
                new=min(size - previous_size, ceiling),
                fill=sent_size / ceiling,
                over=sent_size > ceiling,
            )
        previous, previous_size, previous_sent = sent, size, sent_size
    return total


COLUMNS = {
    "Facts lost": ("facts_lost", "facts"),
    "Orders lost": ("orders_lost", "orders"),
    "Lost": ("lost", "needy"),
    "Names lost": ("names_lost", "names"),
    "Lines lost": ("lines_lost", "lines"),
    "Words kept": ("words_kept", "words"),
    "Cuts": ("cuts", "turns"),
    "Read": ("read", "new"),
    "Hybrid read": ("hybrid", "new"),
    "Fill": ("fill", "turns"),
    "Over the ceiling": ("over", "turns"),
}


def row(name, total):
    shares = {key: total[part] / max(total[whole], 1) for key, (part, whole) in COLUMNS.items()}
    cells = (
        f"{value:.2f}" if key.lower().endswith("read") else f"{value:.1%}"
        for key, value in shares.items()
    )
    return f"| {name} | {' | '.join(cells)} |"
