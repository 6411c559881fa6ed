import json

from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis.mending.surrogates import without_surrogates


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "a", '"'])).map("".join))
def test_only_half_characters_are_replaced(text):
    expected = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    assert json.loads(without_surrogates(json.dumps(text).encode())[0]) == expected
