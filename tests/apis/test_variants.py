"""Requests and replies as some clients and servers really write them."""

import pytest

from skein_proxy.apis import OLLAMA
from skein_proxy.apis.mending.media import IN_RESULTS
from skein_proxy.apis.prompt import peek
from skein_proxy.http.stream import as_error
from skein_proxy.trim.conversation import Role
from tests.support.mending import mended


def test_a_role_may_have_a_capital():
    messages = [{"role": role, "content": "a"} for role in ("System", "User", "Assistant")]
    assert [each.role for each in OLLAMA.read(messages)] == [Role.SYSTEM, Role.USER, Role.ASSISTANT]


def test_another_apis_cap_does_not_shrink_the_reply_room():
    assert peek(b'{"max_tokens": 5, "options": {"num_predict": 900}}').output_cap == 900


def test_a_file_in_a_result_is_replaced_like_an_image():
    output = [{"type": "input_file", "file_data": "AAAA"}]
    body = {"input": [{"type": "function_call_output", "call_id": "a", "output": output}]}
    sent, counts = mended("responses", body, media={IN_RESULTS})
    assert (counts, sent["input"][0]["output"][0]["type"]) == ({"unsupported": 1}, "input_text")


def test_a_calls_arguments_do_not_end_ollamas_stream():
    line = b'{"message":{"tool_calls":[{"function":{"arguments":{"done":true}}}]},"done":false}\n'
    assert not OLLAMA.last_event.search(line)
    assert OLLAMA.last_event.search(line.replace(b"false", b"true"))


@pytest.mark.parametrize(
    "body", [{"error": "bad"}, {"object": "error", "message": "bad"}, {"detail": "bad"}]
)
def test_an_errors_message_survives_into_a_stream(body):
    assert as_error(body)["message"] == "bad"
