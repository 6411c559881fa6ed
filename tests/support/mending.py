"""Mending without a server, and histories in the shapes that need it."""

import itertools
import json

from skein_proxy.apis.mending.patient import Memo, Patient
from skein_proxy.apis.mending.table import Refused, mend
from skein_proxy.apis.prompt import peek
from tests.support.conversations import assistant, prose, step, system, user
from tests.support.trimming import ALL_APIS

MEMO = Memo()  # shared, as in a running proxy


def patient(api, body):
    raw = json.dumps(body).encode()
    return Patient(ALL_APIS[api], raw, peek(raw), MEMO)


def mended(api, body, shapes=(), media=frozenset()):
    """The body that would be sent, and the counts for its report."""
    counts = mend(done := patient(api, body), Refused(media, frozenset(shapes)))
    return json.loads(done.body), counts


def odd_history(chance, api, steps, words=3):
    """Messages with system and user text wherever agents put it, and those texts in order."""
    numbers, texts = itertools.count(), []

    def said(make, *role):
        parts = [f"Mark {next(numbers)} is here." for _ in range(chance.choice([1, 1, 2]))]
        texts.extend(parts)
        as_list = len(parts) > 1 or chance.random() < 0.3
        return make(
            [{"type": "text", "text": part} for part in parts] if as_list else parts[0], *role
        )

    def notes(*counts):
        roles = ["system"] if api == "messages" else ["system", "developer"]
        return [said(system, chance.choice(roles)) for _ in range(chance.choice(counts))]

    def words_of_user(*counts):
        return [
            message
            for _ in range(chance.choice(counts))
            for message in [said(user), *notes(0, 0, 1)]
        ]

    texts.append("You are careful.")
    messages = [system(texts[0]), *notes(0, 1, 2), *words_of_user(1, 2)]
    for number in range(steps):
        if chance.random() < 0.3:
            messages += [assistant(prose(words, number)), *notes(0, 0, 1), *words_of_user(1, 2)]
        elif chance.random() < 0.1:  # a background job's report, with no word from the user
            messages += [assistant(prose(words, number)), *notes(1)]
        results = [prose(words, number + part) for part in range(chance.choice([1, 1, 2]))]
        messages += step(number, *results, reasoning_content=prose(4, number))
        messages += [*notes(0, 1, 2), *words_of_user(0, 0, 0, 1, 2)]
    return messages, texts
