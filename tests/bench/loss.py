"""What a trim makes the model forget: `.venv/bin/python -m tests.bench.loss RUNS OPENINGS`.

Plays each recorded run straight through the trimmer, with its agent's real system prompt and tools,
and a real tokenizer's counts.
The peers need `pip install cliffcompaction langchain`. A run is a file `*.json.xz` with `messages`
in OpenAI's chat form, an `agent`, a `source`, and a `style`: `tools`, or `text` where results come
as user messages. The published figures are from each run's first 160 turns, without reasoning and
images. A run's questions are in `questions/NAME.json`, each with a `turn` and its `evidence`:
quotations, any one of which gives the answer. On every turn whose history is over the ceiling:

facts lost  questions with none of their evidence in the prompt, on their turn and the five after it
orders lost the same for the questions of type `order`: a skill, plan or to-do item that still binds
names lost  identifiers and file names in the next action that the history showed, and that the
            prompt does not show with the text around them
lines lost  the same for whole lines of a multi-line argument, such as the old text of an edit
lost        both together, as the mean share over the turns that needed any
words kept  the user's earlier messages of 20 to 600 characters that are still there, whole
read        tokens that the server must read for each new one; 1.0 is a perfect prompt cache
hybrid read the same for a model that resumes only from one of llama-server's checkpoints
cuts        turns on which over 500 cached tokens are lost
fill        the prompt's share of the ceiling
"""

import argparse
import copy
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from skein_proxy.apis import CHAT
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import peek
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.opening.tools import STAGES
from skein_proxy.trim.plan import Checkpoint, plan
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template, slices
from tests.bench import runs
from tests.bench.other_trimmers import OTHERS
from tests.support.servers import start_tiny

TEMPLATE = Template(
    base=4, user=runs.FRAME, assistant=runs.FRAME, call=runs.CALL_FRAME + runs.FRAME
)


def read(run, tokens, ceiling):
    """The run with its opening shortened, as under `run`, and what its parts cost."""
    body = msgspec.json.encode({"messages": run["messages"], "tools": run["tools"]})
    document = Document(CHAT, body, peek(body), None)

    def costs_of(document):
        texts = texts_to_count(document.conversation)
        tokens.count([part for text in texts for part in slices(text)])
        tools = tokens.of_tools(msgspec.json.decode(document.tools.text))
        counts = {text: tokens.count(list(slices(text))) for text in texts}
        return Costs(replace(TEMPLATE, base=TEMPLATE.base + tools), counts, 0)

    for stage in STAGES if run["tools"] else ():
        if costs_of(document).of_opening(document.conversation) > ceiling * stage.over:
            document = document.slimmed(stage, document.tools_in_use())
    return document, costs_of(document)


def skein_proxy(document, costs, messages, ceiling):
    """A trimmer for one run: from a number of its messages to those that are sent."""
    checkpoint, whole = Checkpoint(), document.conversation

    def trimmer(length):
        conversation = replace(whole, messages=whole.messages[:length])
        trim = plan(conversation, costs, Size(ceiling, UNLIMITED), checkpoint=checkpoint)
        return [document.as_sent(trim, n) if n in trim.edits else messages[n] for n in trim.kept]

    return trimmer


def scores(run, tokens, ceiling, names):
    """Each named trimmer's score. All get the same shortened opening, and so the same room."""
    (document, costs), turns = read(run, tokens, ceiling), list(runs.turns(run))
    tools, short = costs.template.base, copy.deepcopy(run)
    for (index, number), text in document.conversation.lists.items():
        short["messages"][index]["content"][number]["text"] = text
    for name in names:
        if name in OTHERS:
            other = OTHERS[name](short, tokens, ceiling - tools)
            trimmer = partial(lambda other, length: other(short["messages"][:length]), other)
        else:
            trimmer = skein_proxy(document, costs, run["messages"], ceiling)
        yield name, runs.score(run, turns, trimmer, tokens, ceiling, tools)


def main():
    trimmers = ["skein-proxy", *OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the runs, as *.json.xz")
    parser.add_argument("openings", type=Path, help="a folder from tests.bench.openings")
    parser.add_argument("--window", type=int, default=32768)
    parser.add_argument("--trimmer", choices=trimmers, nargs="+", default=["skein-proxy"])
    parser.add_argument("--by", choices=["agent", "source"], help="add a row for each")
    options = parser.parse_args()
    ceiling = options.window - min(options.window // 8, 8192)
    totals, server = defaultdict(Counter), start_tiny(2048)
    try:
        for path in sorted(options.folder.glob("*.json.xz")):
            run, tokens = runs.load(path, options.openings), runs.Tokens(server.url)
            for name, total in scores(run, tokens, ceiling, options.trimmer):
                totals[name].update(total)
                if options.by:
                    totals[f"{name}, {run[options.by]}"].update(total)
    finally:
        server.stop()
    print(f"| Trimmer | {' | '.join(runs.COLUMNS)} |\n|{'---|' * (len(runs.COLUMNS) + 1)}")
    for name, total in sorted(totals.items()):
        print(runs.row(name, total))


if __name__ == "__main__":
    main()
