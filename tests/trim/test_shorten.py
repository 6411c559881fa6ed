import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.trim.markers import MISSING
from skein_proxy.trim.material.shorten import shorten_arguments, shorten_text
from skein_proxy.trim.size import UNLIMITED, Size, slices
from tests.support.conversations import noise


def by_character(text):
    return [len(part) for part in slices(text)]


def halves(text, room):
    gaps = [(MISSING, Size())] * 2
    shortened = shorten_text(text, by_character(text), Size(room, UNLIMITED), gaps)[0]
    return [part.strip("\n") for part in shortened.split(MISSING)]


@pytest.mark.parametrize("blob", [noise(400), "data:image/png;base64," + "A" * 400 + "=="])
@pytest.mark.parametrize("room", range(60, 700, 70))
def test_base64_goes_or_stays_whole(blob, room):
    head, *_, tail = parts = halves(f"see {blob} and {'word ' * 300} and {blob} end", room)
    data = blob.rpartition(",")[2]
    assert (head.startswith("see "), tail.endswith(" end")) == (True, True)
    assert all(data in part or (data[:8] not in part and data[-8:] not in part) for part in parts)


def test_digits_are_not_taken_for_base64():
    assert halves("1234567890" * 500, 200) == ["1234567890" * 10] * 2


@pytest.mark.parametrize(
    "character", ["e\u0301", "\U0001f469\u200d\U0001f4bb", "\U0001f44d\U0001f3fd", "\u2764\ufe0f"]
)
@pytest.mark.parametrize("room", range(100, 108))
def test_no_character_is_split(character, room):
    assert all(part and not part.replace(character, "") for part in halves(character * 900, room))


values = st.recursive(
    st.none() | st.integers() | st.text().map(lambda text: text * 50),
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=12,
)


@given(st.dictionaries(st.text(max_size=8), values, min_size=1, max_size=4), st.integers(20, 2000))
def test_arguments_stay_a_json_object(arguments, room):
    text = json.dumps(arguments)
    assert json.loads(
        shorten_arguments(text, by_character(text), Size(room, UNLIMITED))
    ).keys() <= {*arguments, "..."}


def test_small_arguments_survive_beside_a_large_one():
    text = json.dumps(
        {"path": "src/main.py", "text": "start " + "word " * 5000 + "end", "force": True}
    )
    short = shorten_arguments(text, by_character(text), Size(500, UNLIMITED))
    after = json.loads(short)
    assert (after["path"], after["force"], after["text"][:5], after["text"][-3:]) == (
        "src/main.py",
        True,
        "start",
        "end",
    )
    assert 400 < len(short) <= 500
