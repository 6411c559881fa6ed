"""The stream scanner, on recorded streams and under fuzzing."""

from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis import CHAT, MESSAGES, OLLAMA, RESPONSES, usage
from skein_proxy.apis.framing import parse_object
from skein_proxy.http import events
from skein_proxy.http.events import Aligner, Sign
from tests.support import wire

classify, split = partial(events.classify, CHAT.framing), CHAT.framing.split

FRAGMENTS = [
    b"\n",
    b"\n\n",
    b"\r\n",
    b"data: ",
    b"error:",
    b":",
    b"{",
    b"}",
    b'"error"',
    b'{"usage":{"prompt_tokens":',
]
streams = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=5) | st.just(b"1}}")).map(
    b"".join
)


def restated(api, stream, removed):
    return api.framing.rewritten(stream, partial(usage.restated, api, removed=removed))


@given(streams, st.lists(st.integers(0, 200)), st.sampled_from([CHAT.framing, OLLAMA.framing]))
def test_however_it_is_cut_up_a_stream_comes_out_whole_and_aligned(stream, cuts, framing):
    aligner = Aligner(framing)
    runs = [aligner.feed(stream[a:b]) for a, b in pairwise([0, *sorted(cuts), len(stream)])]
    assert b"".join(runs) + aligner.rest == stream
    assert all(run.endswith(framing.ends) for run in runs if run)
    assert framing.ends[0] not in aligner.rest


@given(streams, st.sampled_from([CHAT, MESSAGES, RESPONSES, OLLAMA]))
def test_any_bytes_can_be_scanned(stream, api):
    parts = api.framing.split(stream)
    assert b"".join(parts) == stream
    assert all(isinstance(events.classify(api.framing, event), Sign | dict) for event in parts)
    assert (usage.read(api, api.framing.objects(stream)).prompt or 0) >= 0
    assert restated(api, stream, 5).count(b"\n") == stream.count(b"\n")


def test_loading_text_is_told_from_model_output():
    signs = list(map(classify, split(wire.recorded("skein-loading-then-answer")["body"].encode())))
    assert signs[-4:] == [Sign.OUTPUT] * 4
    assert set(signs[:-4]) == {Sign.LOADING}
    assert (
        classify(b'data: {"id":"1","choices":[{"index":0,"delta":{"reasoning_content":"Hm"}}]}\n\n')
        is Sign.OUTPUT
    )


@pytest.mark.parametrize(
    "text", [r"\"usage\":{\"prompt_tokens\":5}", r"\n\ndata: [DONE]", r"\"error\""]
)
def test_model_text_cannot_pose_as_protocol(text):
    event = b'data: {"choices":[{"index":0,"delta":{"content":"%b"}}]}\n\n' % text.encode()
    assert classify(event) is Sign.OUTPUT
    assert (
        usage.read(CHAT, CHAT.framing.objects(event)).prompt,
        CHAT.last_event.search(event),
    ) == (None, None)
    assert restated(CHAT, event, 100) == event


def test_usage_is_read_however_it_is_spaced():
    reply = parse_object(b'{"usage" :\n{"prompt_tokens" : 12, "completion_tokens":\t3}}')
    assert usage.read(CHAT, [reply]) == usage.Usage(12, 3)
