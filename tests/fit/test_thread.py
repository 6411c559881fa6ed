import json

from skein_proxy.apis.prompt import peek
from skein_proxy.fit.judge import Count, Outline
from skein_proxy.fit.thread import Thread, Threads
from tests.support.conversations import plain_chat, user


def outline(messages):
    return Outline.of(peek(json.dumps({"messages": messages}).encode()))


def test_a_growing_conversation_keeps_its_thread_and_no_other_shares_it():
    threads = Threads()
    thread = threads.find(1, outline(plain_chat(3, 5)))
    assert threads.find(1, outline(plain_chat(30, 5))) is thread
    assert threads.find(2, outline(plain_chat(30, 5))) is not thread
    assert threads.find(1, outline([user("Else."), *plain_chat(30, 5)])) is not thread


def test_the_time_in_a_system_prompt_does_not_lose_the_thread():
    def at(time):
        return outline([{"role": "system", "content": time}, *plain_chat(30, 5)])

    threads = Threads()
    assert threads.find(1, at("12:00")) is threads.find(1, at("12:01"))


def test_a_young_conversation_keeps_its_count_though_its_key_changes():
    threads, first = Threads(), outline(plain_chat(0, 5))
    threads.find(1, first).original = Count(first, 77)
    assert threads.find(1, outline(plain_chat(1, 5))).original.tokens == 77


def test_old_threads_give_way():
    threads, oldest = Threads(), outline([user("first")])
    thread = threads.find(1, oldest)
    for number in range(5000):
        threads.find(1, outline([user(str(number))]))
    assert threads.find(1, oldest) is not thread


def test_near_counts_give_the_same_correction():
    def factor(theirs):
        (thread := Thread()).correct(False, 1000, theirs, images=0)
        return thread.factors[False]

    assert 1.39 <= factor(1390) == factor(1410) <= 1.45


def test_a_difference_is_put_down_to_images_where_there_are_any():
    (thread := Thread(image_tokens=256)).correct(True, 1000, 2000, images=2)
    assert (thread.image_tokens, thread.factors[True]) == (768, 1.0)
