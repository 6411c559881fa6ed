"""KoboldCpp. It cuts the front off a prompt that does not fit beside the whole output cap."""

from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listed, Listing
from skein_proxy.backends.other import Other
from skein_proxy.backends.protocol import Backend, Overflow, Target, Tokenizer

OWNER = "koboldcpp"

_DEFAULT_CAP = 1024  # its --defaultgenamt
_LARGEST_CAP = 0.8  # of the window


class KoboldCpp(Other):
    name = "KoboldCpp"
    how_to_enlarge = "Start KoboldCpp with a larger --contextsize, lower the agent's output cap"
    counting = Backend.counting
    overflow = Overflow.CUTS
    has_one_model = True
    guard = None

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == OWNER

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        return next((Target(entry.id, running=True) for entry in listing.entries(Listed)), Target())

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer | None:
        return None

    def set_aside(self, window: int, cap: int | None) -> int:
        return min(cap or _DEFAULT_CAP, int(window * _LARGEST_CAP) + 1)
