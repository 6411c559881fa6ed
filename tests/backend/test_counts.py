import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_digest

from skein_proxy.backend.counts import CountCache

KEYS = st.integers(-3, 60) | st.integers(-(2**63), 2**63 - 1)
COUNTS = st.lists(st.integers(0, 2**32 - 1), max_size=70)


def key_of(number):
    return int.from_bytes(xxh3_64_digest(b"%d" % number), signed=True)


@given(st.lists(st.tuples(KEYS, COUNTS), max_size=80))
def test_a_key_gives_its_latest_counts_or_none(puts):
    cache, latest = CountCache(slots=32, numbers=64), {}
    assert cache.get(0) is None
    for key, counts in puts:
        cache.put(key, counts)
        if len(counts) < 64:
            latest[key] = counts
            assert list(cache.get(key)) == counts
        for each, _ in puts:
            found = cache.get(each)
            assert found is None or list(found) == latest[each]


def test_the_oldest_texts_give_way_when_the_slots_run_out():
    cache = CountCache(slots=32)
    for key in range(40):
        cache.put(key, [key])
    assert [key for key in range(40) if cache.get(key) is None] == list(range(8))


def test_the_oldest_texts_give_way_when_the_ring_is_full():
    cache = CountCache(numbers=100)
    for key in range(15):
        cache.put(key, [key] * 9)
    assert [cache.get(key) and cache.get(key)[0] for key in range(6)] == [None] * 5 + [5]


@pytest.mark.parametrize("slices", [1, 8])
def test_a_conversation_in_use_outlasts_any_number_of_other_texts(slices):
    cache, mine = CountCache(), [key_of(-number) for number in range(1, 201)]
    for key in mine:
        cache.put(key, [7])
    for number in range(150_000):
        cache.put(key_of(number), [1] * slices)
        assert number % 1000 or all(map(cache.get, mine))


def test_a_history_of_64_mib_in_30000_texts_is_kept_whole_after_older_ones():
    cache = CountCache()
    for number in range(100_000):
        cache.put(key_of(number), [number] * 5)
    assert all(list(cache.get(key_of(number))) == [number] * 5 for number in range(70_000, 100_000))
