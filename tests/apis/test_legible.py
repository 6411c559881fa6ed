import json

from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis.legible import as_lenient_servers_read


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "a", '"'])).map("".join))
def test_only_half_characters_are_replaced(text):
    expected = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    assert json.loads(as_lenient_servers_read(json.dumps(text).encode())) == expected
