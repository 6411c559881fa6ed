"""What a conversation's cuts cost in time, in words."""

from collections.abc import Sequence

from skein_proxy.status.history import Exchanged

_LEAST_LOST = 512  # tokens. Templates and cache checkpoints make a server read a few again.


def read_again(request: Exchanged) -> int:
    """Return the tokens that the server read again: those neither new nor in its prompt cache.

    If the server gave no cached count, this is an upper bound. In a conversation's first request,
    every token is new.
    """
    record = request.record
    if request.grew_by is None or not record.tokens:
        return 0
    return max(record.tokens - (record.reused or 0) - request.grew_by, 0)


def has_lost_cache(request: Exchanged) -> bool:
    """Whether the server read much again, though the proxy had made no new cut."""
    is_much = read_again(request) > max(_LEAST_LOST, request.record.sent / 4)
    return is_much and request.record.reused is not None and not request.is_cut


def seconds_lost(request: Exchanged) -> float:
    """Return the seconds that a new cut cost: our own work, and the prefill that it repeated."""
    record = request.record
    read = (record.tokens or 0) - (record.reused or 0)
    return (
        record.added + record.reading * read_again(request) / max(read, 1) if request.is_cut else 0
    )


def of_cuts(requests: Sequence[Exchanged]) -> str:
    cuts = [each for each in requests if each.is_cut]
    waited = sum(each.record.seconds for each in requests)
    if not cuts:
        return f"No cuts so far, in {duration(waited)} of waiting."
    tokens, lost = sum(map(read_again, cuts)), min(sum(map(seconds_lost, cuts)), waited)
    is_known = all(each.record.reused is not None and each.record.is_timed for each in cuts)
    return (
        f"{'One cut' if len(cuts) == 1 else f'{len(cuts)} cuts'} caused "
        f"{'about' if is_known else 'at most'} {duration(lost)} of the {duration(waited)} of "
        f"waiting ({lost / (waited or 1):.0%}), as the server read "
        f"{'' if is_known else 'up to '}{tokens:,} tokens again."
    )


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 3600:.1f} h" if seconds >= 7200 else f"{seconds / 60:.0f} min"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.{1 if seconds >= 1 else 2}f} s"
