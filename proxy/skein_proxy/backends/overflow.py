"""What a server does with a prompt that is too long, and what follows from that for us."""

from typing import TypeVar

from skein_proxy.window.limits import Figure, Source

T = TypeVar("T")


class Overflow:
    """How a server treats a prompt that is too long. This base class is for one that refuses it.

    A refusal corrects our mistakes, so a prompt that may or may not fit is sent unchanged.
    """

    told = "refuses it, so the proxy trims it and tries again"
    image_tokens = 256  # a low guess, so that no prompt is cut for tokens that it may not have
    count_seconds = 2.0  # how long to wait for a count that only settles whether a prompt fits
    # The window must be known before a request is sent, even if that means loading the model.
    needs_window = False
    is_silent = False  # the server does not report a cut, so it is worked out from the usage

    def at(self, window: Figure | None) -> "Overflow":
        """Return the behaviour to assume, given what is known of the window."""
        return self

    def enforced(self) -> "Overflow":
        """Return the behaviour to assume where our limit is below the server's."""
        return self if self.is_silent else _Enforced(self.needs_window)

    def in_doubt(self, ours: T, as_it_came: T) -> T:
        """Choose between two values when we cannot be sure that a prompt fits.

        `ours` follows our own judgement, and `as_it_came` leaves the request to the server's.
        """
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


class _Enforced(Overflow):
    """The server would take a prompt that is over our limit, so no refusal corrects us."""

    count_seconds = _Silent.count_seconds

    def __init__(self, needs_window: bool) -> None:
        self.needs_window = needs_window

    def in_doubt(self, ours: T, as_it_came: T) -> T:
        return ours

    def margin(self, reserve: int) -> int:
        return reserve


class _Foretold(Overflow):
    """Used by `explain` to predict a trim from an estimate, when the model must not be woken."""

    def in_doubt(self, ours: T, as_it_came: T) -> T:
        return ours


REFUSES: Overflow = Overflow()
CUTS: Overflow = _Silent()
MAY_CUT: Overflow = _Unknown()
UNSEEN: Overflow = _Unseen()
FORETOLD: Overflow = _Foretold()
