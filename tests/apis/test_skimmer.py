import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skein_proxy.apis.prompt import guard_count, peek
from skein_proxy.apis.skimmer import Skimmer
from skein_proxy.fit.memory import Fingerprint
from tests.support.client import PATHS
from tests.support.conversations import request, tool_loop

HISTORY = tool_loop(60, 400)


def facts(prompt):
    parts = Fingerprint(0, prompt, 0)
    return prompt.model, prompt.output_cap, guard_count(prompt), parts.hashes, parts.lengths


@pytest.mark.parametrize("api", PATHS)
@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(0, 200)), max_size=12),
    st.sampled_from([None, 1]),
)
def test_skimming_tells_the_same_as_reading_it_all(api, turns, indent):
    skimmer = Skimmer()
    for length, edited in turns:
        messages = [
            {**m, "content": "edited"} if n == edited else m
            for n, m in enumerate(HISTORY[: 2 + 2 * length])
        ]
        body = json.dumps(request(api, messages, cap=length), indent=indent).encode()
        assert facts(skimmer.peek(body)) == facts(peek(body))


def test_old_messages_are_not_read_again_even_if_a_copy_stands_elsewhere():
    for decoy, items in (({}, 6), ({"example": HISTORY[:50]}, 102)):
        skimmer = Skimmer()
        for length in (100, 102):
            body = json.dumps({**decoy, "messages": HISTORY[:length]}).encode()
            prompt = skimmer.peek(body)
        assert (len(prompt.items), facts(prompt)) == (items, facts(peek(body)))
