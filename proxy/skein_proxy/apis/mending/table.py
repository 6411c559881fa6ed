"""The table of mends."""

from collections.abc import Callable, Mapping, Set

from msgspec import Struct

from skein_proxy.apis.mending.cut_calls import repair_calls
from skein_proxy.apis.mending.media import replace_media
from skein_proxy.apis.mending.patient import Patient
from skein_proxy.apis.mending.roles import mend_roles
from skein_proxy.apis.mending.shapes import Shape
from skein_proxy.apis.mending.surrogates import replace_surrogates


class Refused(Struct, frozen=True):
    """What one model cannot take, beside what no server can."""

    media: Set[str] = frozenset()
    shapes: frozenset[Shape] = frozenset()


# Each row has its name in the report, and returns how many things it changed.
TABLE: Mapping[str, Callable[[Patient, Refused], int]] = {
    "surrogates": lambda patient, refused: replace_surrogates(patient),
    "repaired": lambda patient, refused: repair_calls(patient),
    "unsupported": lambda patient, refused: replace_media(patient, refused.media),
    "moved": lambda patient, refused: mend_roles(patient, refused.shapes),
}


def mend(patient: Patient, refused: Refused) -> dict[str, int]:
    """Apply each row, and return the counts of those that changed something."""
    return {name: count for name, row in TABLE.items() if (count := row(patient, refused))}
