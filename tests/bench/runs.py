"""Recorded agent runs, and how much of what an agent did next was in the prompt that it got."""

import json
import lzma
import re
import urllib.request
from bisect import bisect
from collections import Counter
from functools import cache

FILE = (
    r"[A-Za-z_][\w-]*\.(?:py|go|tsx?|jsx?|rs|mdx?|json|ya?ml|toml|sh|css|html|txt|c|h|cpp|java)\b"
)
NAME = re.compile(FILE + r"|[A-Za-z_]\w{5,}", re.ASCII)
NOT_A_PLAIN_WORD = re.compile(r"[a-zA-Z][_.][a-zA-Z]|[a-z][A-Z]")
FRAME, CALL_FRAME = 5, 20  # tokens that a chat template adds to a message, and to a call
ASKED_FOR = 6  # turns on which each question is scored, from its own


def load(path):
    questions = path.parent / "questions" / path.name.removesuffix(".xz")
    asked = json.loads(questions.read_text()) if questions.exists() else []
    return {**json.loads(lzma.decompress(path.read_bytes())), "questions": asked}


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
    return "\n".join([*strings(message.get("content")), *action_of(message)])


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
    for index, message in enumerate(messages):
        text = text_of(message)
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
    return "".join([*strings(message.get("content")), *arguments_of(message)])


def score(run, run_turns, trimmer, tokens, ceiling):
    """Plays the run through `trimmer`, and scores every turn whose history is over the ceiling."""
    messages, total, previous, previous_size = run["messages"], Counter(), [], 0
    sizes = tokens.of_messages(messages)
    for turn, (length, names, lines, words) in enumerate(run_turns, 1):
        size = sum(sizes[:length])
        sent = trimmer(messages[:length])
        if size > ceiling:
            prompt, sent_size = "\n".join(map(text_of, sent)), sum(tokens.of_messages(sent))
            names_lost = sum(
                name not in prompt or not any(setting in prompt for setting in settings)
                for name, settings in names.items()
            )
            lines_lost = sum(line not in prompt for line in lines)
            needed = len(names) + len(lines)
            asked = [each for each in run["questions"] if 0 <= turn - each["turn"] < ASKED_FOR]
            total.update(
                turns=1,
                facts=len(asked),
                facts_lost=sum(not any(e in prompt for e in each["evidence"]) for each in asked),
                needy=bool(needed),
                lost=(names_lost + lines_lost) / max(needed, 1),
                names=len(names),
                names_lost=names_lost,
                lines=len(lines),
                lines_lost=lines_lost,
                words=len(words),
                words_kept=sum(said in prompt for said in words),
                read=sent_size - tokens.cached(previous, sent),
                new=min(size - previous_size, ceiling),
                fill=sent_size / ceiling,
                over=sent_size > ceiling,
            )
        previous, previous_size = sent, size
    return total


COLUMNS = {
    "Facts lost": ("facts_lost", "facts"),
    "Lost": ("lost", "needy"),
    "Names lost": ("names_lost", "names"),
    "Lines lost": ("lines_lost", "lines"),
    "Words kept": ("words_kept", "words"),
    "Read": ("read", "new"),
    "Fill": ("fill", "turns"),
    "Over the ceiling": ("over", "turns"),
}


def row(name, total):
    shares = {key: total[part] / max(total[whole], 1) for key, (part, whole) in COLUMNS.items()}
    cells = (f"{value:.2f}" if key == "Read" else f"{value:.1%}" for key, value in shares.items())
    return f"| {name} | {' | '.join(cells)} |"
