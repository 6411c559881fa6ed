"""KoboldCpp. It cuts the front off a prompt that does not fit beside the whole output cap."""

from skein_proxy.backends import llama_cpp
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.overflow import CUTS
from skein_proxy.backends.protocol import Backend, Target

OWNER = "koboldcpp"


class KoboldCpp(Backend):
    name = "KoboldCpp"
    how_to_enlarge = "Start KoboldCpp with a larger --contextsize"
    overflow = CUTS
    default_cap = 1024  # its --defaultgenamt
    has_one_model = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == OWNER

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        return Target(listing.entries[0]["id"], running=True)

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        return await llama_cpp.read_window(ask)
