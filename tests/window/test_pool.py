from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.backends.llama_server import shares_pool
from skein_proxy.window.pool import Pool, Slots


@dataclass(eq=False)
class Place:
    size: int


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 120))))
def test_those_that_run_fit_together_and_go_in_the_order_they_came(moves):
    pool, present, came, went = Pool(ruling=True), [], [], []
    for arrives, number in moves:
        if arrives or not present:
            present.append(Place(number))
            came.append(present[-1])
            pool.join(present[-1])
        else:
            pool.leave(present.pop(number % len(present)))
        went += pool.admit(100)
        assert len(pool.running) == 1 or sum(place.size for place in pool.running) <= 100
        assert pool.running or not pool.waiting
        assert {*pool.running, *pool.waiting} == {*present}
    assert went == [place for place in came if place in went]


def test_a_small_request_does_not_pass_a_large_one():
    pool, places = Pool(ruling=True), [Place(60), Place(60), Place(1)]
    for place in places:
        pool.join(place)
    assert pool.admit(100) == places[:1]


def test_an_overflow_proves_sharing_until_the_slots_change_and_the_user_overrules_it():
    pool, ruled = Pool(), Pool(ruling=False)
    for each in (pool, ruled):
        each.saw_slots(Slots(2, shared=False))
        each.saw_overflow()
        each.saw_slots(Slots(2, shared=False))
    assert (pool.is_shared, ruled.is_shared) == (True, False)
    pool.saw_slots(Slots(1, shared=False))
    assert not pool.is_shared


@pytest.mark.parametrize(
    ("slots", "command", "shared"),
    [
        (4, "", True),
        (2, "", False),
        (4, "llama-server -c 16384 -np 4", False),
        (4, "llama-server --parallel -1", True),
        (4, "llama-server --no-kv-unified", False),
        (2, "llama-server --parallel 2 -kvu", True),
    ],
)
def test_what_is_taken_for_a_shared_pool(slots, command, shared):
    assert shares_pool(slots, command.split()) == shared
