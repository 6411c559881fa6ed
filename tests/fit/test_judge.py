import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis.prompt import peek
from skein_proxy.fit.judge import TEMPLATE_ALLOWANCE, Bounds, Count, Outline, Verdict, judge
from tests.support.conversations import user
from tests.support.fake import render, words


def body_of(texts):
    return json.dumps({"messages": [user(text) for text in texts]}).encode()


def count_of(texts):
    return Count(Outline.of(peek(body_of(texts))), words(render(map(user, texts))))


def bounds_of(texts, earlier):
    return Bounds(0, len(body_of(texts)) + TEMPLATE_ALLOWANCE).narrowed(
        count_of(texts).outline, count_of(earlier)
    )


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [(9, Verdict.OVER), (10, Verdict.COUNT_IT), (19, Verdict.COUNT_IT), (20, Verdict.FITS)],
)
def test_only_what_lies_between_the_bounds_is_counted(limit, verdict):
    assert judge(Bounds(10, 20), limit) is verdict


texts = st.lists(st.sampled_from(["", "a", "a b c", "a " * 900, "b " * 700]), max_size=6)


@given(texts, texts)
def test_the_true_count_is_within_the_bounds_whatever_was_counted_before(earlier, now):
    bounds = bounds_of(now, earlier)
    assert bounds.least <= count_of(now).tokens <= bounds.most


def test_a_new_turn_widens_the_bounds_by_its_own_bytes():
    earlier = ["word " * 1000]
    new_bytes = len(json.dumps(user("more")))
    assert bounds_of([*earlier, "more"], earlier) == Bounds(1002, 1002 + new_bytes)
