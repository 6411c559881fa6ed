"""What a trim makes the model forget: `.venv/bin/python -m tests.bench.loss FOLDER`.

Plays each recorded run in the folder straight through the trimmer, with a real tokenizer's counts.
The peers need `pip install cliffcompaction langchain`. A run is a file `*.json.xz` with `messages`
in OpenAI's chat form, an `agent`, a `source`, and a `style`: `tools`, or `text` where results come
as user messages. The published figures are from each run's first 160 turns, without reasoning and
images. A run's questions are in `questions/NAME.json`, each with a `turn` and its `evidence`:
quotations, any one of which gives the answer. On every turn whose history is over the ceiling:

facts lost  questions with none of their evidence in the prompt, on their turn and the five after it
names lost  identifiers and file names in the next action that the history showed, and that the
            prompt does not show with the text around them
lines lost  the same for whole lines of a multi-line argument, such as the old text of an edit
lost        both together, as the mean share over the turns that needed any
words kept  the user's earlier messages of 20 to 600 characters that are still there, whole
read        tokens that the server must read for each new one; 1.0 is a perfect prompt cache
fill        the prompt's share of the ceiling
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from skein_proxy.apis import CHAT
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import peek
from skein_proxy.trim.conversation import Conversation
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.plan import Checkpoint, plan
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template, slices
from tests.bench import runs
from tests.bench.other_trimmers import OTHERS
from tests.support.servers import start_tiny

TEMPLATE = Template(
    base=4, user=runs.FRAME, assistant=runs.FRAME, call=runs.CALL_FRAME + runs.FRAME
)


def skein_proxy(run, tokens, ceiling):
    """A trimmer for one run: from the messages so far to those that are sent."""
    body = msgspec.json.encode({"messages": run["messages"]})
    document = Document(CHAT, body, peek(body), None)
    texts = texts_to_count(document.conversation)
    tokens.count([part for text in texts for part in slices(text)])
    costs = Costs(TEMPLATE, {text: tokens.count(list(slices(text))) for text in texts}, 0)
    checkpoint = Checkpoint()

    def trimmer(messages):
        conversation = Conversation(document.conversation.messages[: len(messages)])
        trim = plan(conversation, costs, Size(ceiling, UNLIMITED), checkpoint=checkpoint)
        return [document.as_sent(trim, n) if n in trim.edits else messages[n] for n in trim.kept]

    return trimmer


def main():
    trimmers = {"skein-proxy": skein_proxy, **OTHERS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the runs, as *.json.xz")
    parser.add_argument("--window", type=int, default=32768)
    parser.add_argument("--trimmer", choices=trimmers, nargs="+", default=["skein-proxy"])
    parser.add_argument("--by", choices=["agent", "source"], help="add a row for each")
    options = parser.parse_args()
    ceiling = options.window - min(options.window // 8, 8192)
    totals, server = defaultdict(Counter), start_tiny(2048)
    try:
        for path in sorted(options.folder.glob("*.json.xz")):
            run, tokens = runs.load(path), runs.Tokens(server.url)
            turns = list(runs.turns(run))
            for name in options.trimmer:
                total = runs.score(
                    run, turns, trimmers[name](run, tokens, ceiling), tokens, ceiling
                )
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
