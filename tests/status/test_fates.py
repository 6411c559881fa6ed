"""Each step's fate, held against the body that was sent."""

import json
import random
import re
from collections import Counter

import pytest

from skein_proxy.status.steps import Fates, StepFate
from skein_proxy.trim.history.steps import Voice
from tests.support.conversations import assistant, code, image, opening, prose, step, user
from tests.support.trimming import ALL_APIS, send


def history(chance):
    """Every line of every text has its step's tag, so that any trace of a step can be found."""
    messages = opening()

    def tagged(text):
        return "\n".join(f"tag{len(messages)}x {line}" for line in text.splitlines())

    for number in range(chance.choice([8, 30, 90])):
        path = f"src/tag{len(messages)}x.py"
        said = {
            "content": tagged(prose(chance.choice([0, 9, 40]), number)),
            "reasoning_content": tagged(prose(chance.choice([0, 0, 30]), -number - 1)),
        }
        match chance.choice(["read", "read", "bash", "write", "talk", "look"]):
            case "read":
                result = tagged(code(chance.choice([2, 40, 400]), number))
                messages += step(number, result, arguments={"path": path}, **said)
            case "bash":
                results = [tagged(prose(chance.choice([3, 300]), n)) for n in range(2)]
                messages += step(
                    number, *results, tool="bash", arguments={"command": f"cat {path}"}
                )
            case "write":
                written = {"path": path, "content": tagged(code(30, number))}
                messages += step(
                    number, tagged("Wrote it."), tool="write", arguments=written, **said
                )
            case kind:
                messages += [assistant(tagged(prose(chance.choice([5, 200]), number)))]
                asked = [{"type": "text", "text": tagged(prose(chance.choice([6, 400]), number))}]
                messages += [user(asked + [image(40)] * (kind == "look"))]
    return messages


def plain(text):
    return " ".join(text.split())


@pytest.mark.parametrize("api", ALL_APIS)
def test_every_fate_is_true_of_the_body_that_was_sent(api):
    seen = Counter()
    for seed in range(25):
        chance = random.Random(seed)
        sent = send(history(chance), chance.choice([1500, 4000, 12000]), api=api)
        fates, body = Fates(sent.trim), sent.body.decode()
        said = [f"{m['content']}\n{m.get('reasoning_content', '')}" for m in sent.messages]
        said += [call["function"]["name"] for call in sent.calls]
        given = [call["function"]["arguments"] for call in sent.calls]
        given = [json.loads(each) if isinstance(each, str) else each for each in given]
        text = plain("\n".join(said + [json.dumps(each, ensure_ascii=False) for each in given]))
        for row, turn in zip(fates.steps({"read"}), sent.trim.turns, strict=True):
            seen[row.fate] += 1
            lost = {item.kind.name for item in turn.items if plain(item.text) not in text}
            tags = set(re.findall(r"tag\d+x", " ".join(item.text for item in turn.items)))
            is_called = any(tag in json.dumps(given) for tag in tags)
            assert set(row.tools) <= {"read", ""}
            assert all(plain(each) in text for each in fates.sent_for(turn))
            match row.fate:
                case StepFate.WHOLE | StepFate.WITHOUT_MEDIA:
                    assert not lost
                case StepFate.WITHOUT_REASONING:
                    assert lost == {"REASONING"}
                case StepFate.SHORTENED:
                    assert lost - {"REASONING"}
                    assert is_called or turn.voice is not Voice.WORK
                case StepFate.LEFT_OUT:
                    assert row.reason and not any(tag in body for tag in tags)
                case _:
                    assert any(tag in body for tag in tags) and not is_called
                    assert fates.sent_for(turn) and row.reason
                    assert sent.trim.turns[row.host - 1] in [each.turn for each in sent.trim.shown]
    assert seen.keys() == set(StepFate), seen
