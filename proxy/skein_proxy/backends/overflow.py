"""What a server does with a prompt that is too long, and what follows from that for us."""

from typing import TypeVar

from skein_proxy.window.limits import Figure, Source

T = TypeVar("T")


class Overflow:
    """The server refuses the prompt. That corrects our mistakes, so in doubt we leave it be."""

    told = "refuses it, so the proxy trims it and tries again"
    image_tokens = 256  # a low guess, so that no prompt is cut for tokens that it may not have
    count_seconds = 2.0  # to wait for a count that only settles a doubt
    needs_window = False  # before a request is sent, even if that means loading the model
    is_silent = False  # so that what it did to a prompt has to be worked out afterwards

    def at(self, window: Figure | None) -> "Overflow":
        """What holds, given what is known of the window."""
        return self

    def in_doubt(self, ours: T, as_it_came: T) -> T:
        """Which to go by when we cannot be sure: our own judgement, or the client's request."""
        return as_it_came

    def margin(self, reserve: int) -> int:
        """The least room to leave, however small the client's cap, in case our count is low."""
        return 0


class _Silent(Overflow):
    told = "cuts it silently, so the proxy trims it first"
    image_tokens = 1536  # a high guess: most images take 256 to 1,300
    count_seconds = 20.0
    needs_window = is_silent = True

    def in_doubt(self, ours: T, as_it_came: T) -> T:
        return ours

    def margin(self, reserve: int) -> int:
        return reserve


class _Unknown(_Silent):
    told = "may cut it silently, so the proxy trims it first if a window is reported"
    needs_window = False

    def at(self, window: Figure | None) -> Overflow:
        return self if window and window.source is not Source.REFUSAL else REFUSES


class _Unseen(Overflow):
    told = "does what the server behind it does"
    needs_window = True  # loading the model shows which server that is


class _Foretold(Overflow):
    """For telling what would happen to a prompt, when the model must not be woken to count it."""

    def in_doubt(self, ours: T, as_it_came: T) -> T:
        return ours


REFUSES: Overflow = Overflow()
CUTS: Overflow = _Silent()
MAY_CUT: Overflow = _Unknown()
UNSEEN: Overflow = _Unseen()
FORETOLD: Overflow = _Foretold()
