import pytest

from skein_proxy.window.limits import Limits, Source
from skein_proxy.window.schedule import Schedule


@pytest.mark.parametrize(
    ("window", "fit", "configured", "ceiling"),
    [
        (None, "failed", None, None),
        (32768, None, None, (28672, True)),
        (262144, None, None, (253952, True)),
        (90112, 74711, 90112, (74711, True)),
        (8192, 237076, 262144, (7168, True)),
        (None, "failed", 90112, (67584, False)),
        (90112, "failed", 90112, (67584, False)),
        (4096, None, 4096, (3584, True)),
    ],
)
def test_the_ceiling(window, fit, configured, ceiling):
    limits = Limits(8192)
    limits.saw_configured(configured, 0)
    limits.saw_window(window, Source.PROPS, 0)
    if fit != "failed":
        limits.saw_fit(fit, 0)
    assert (limits.ceiling and (limits.ceiling.value, limits.ceiling.verified)) == ceiling


def test_the_guards_word_stands_until_the_fit_report_changes():
    limits = Limits(8192)
    limits.saw_fit(5000, 0)
    limits.saw_guard_refuse(3000, 1)
    limits.saw_fit(5000, 2)
    assert (limits.guard.value, limits.confirmed_since(2)) == (3000, False)
    limits.saw_fit(9000, 4)
    assert (limits.guard.value, limits.confirmed_since(4)) == (9000, True)


def test_a_stopped_models_window_is_unverified_and_goes_with_its_configured_size():
    limits = Limits(8192)
    limits.saw_configured(8192, 0)
    limits.saw_fit(None, 0)
    limits.saw_window(8192, Source.PROPS, 0)
    limits.saw_stopped()
    assert (limits.ceiling.value, limits.ceiling.verified, limits.confirmed_since(1)) == (
        7168,
        False,
        False,
    )
    limits.saw_configured(16384, 1)
    assert (limits.window, limits.ceiling.value) == (None, 12288)


def test_each_look_up_is_spent_by_an_answer_and_not_by_a_failure():
    schedule = Schedule(30)
    schedule.failed(0)
    schedule.failed(1)
    assert [schedule.due(now, woken=False) for now in (2.9, 3)] == [False, True]
    schedule.answered(woken=False)
    assert [schedule.due(3, woken) for woken in (False, True)] == [False, True]
    schedule.answered(woken=True)
    assert not schedule.due(1000, woken=True)


def test_a_long_reply_is_not_an_idle_gap():
    schedule = Schedule(30)
    schedule.request_began(0)
    schedule.request_ended(100)
    assert not schedule.request_began(110)
    assert not schedule.request_began(200)
    schedule.request_ended(210)
    schedule.request_ended(210)
    assert schedule.request_began(240)


def test_a_shortage_is_no_ceiling_and_an_old_one_lets_the_next_retry_be_larger():
    limits = Limits(8192)
    limits.saw_window(65536, Source.MODEL_LIST, now=0)
    for refused, now, kept_to in ((30_000, 0, 20_000), (60_000, 60, 20_000), (60_000, 900, 30_000)):
        limits.end_shortage()
        assert limits.usable == 65536
        limits.saw_shortage(refused, 1000, now)
        assert limits.usable - limits.reserve == kept_to
        assert limits.ceiling.value == 57344


def test_a_larger_prompt_that_was_answered_outdates_the_last_shortage():
    limits = Limits(8192)
    limits.saw_shortage(3000, 100, now=0)
    limits.end_shortage()
    limits.saw_answer(32_000, now=1)
    limits.saw_shortage(60_000, 100, now=2)
    assert limits.shortage == 32_000
