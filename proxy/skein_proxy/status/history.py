"""The recent requests that the page lists, and what it can show of each trimmed one.

An account of every message takes time to make, and few are ever looked at. So the last few trims
are kept as they are, text and all. As one gets older it is reduced to its account, which has none.
"""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skein_proxy.apis.base import ConversationApi
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import read_prompt
from skein_proxy.http.record import Record, Sight
from skein_proxy.trim.account import Account
from skein_proxy.trim.conversation import Kind, Piece
from skein_proxy.trim.report import Fate

RECENT_REQUESTS = 120
WHOLE_REQUESTS = 5
_WHOLE_BYTES = 16 << 20  # the newest is kept whatever its size
_MOST_LINES = 2000  # a longer account would cost every turn more than the rest of its trim

Texts = Sequence[tuple[str, str | None]]  # each message's original, and what was sent for it


@dataclass(slots=True)
class Entry:
    number: int  # unlike a request's id, it is never a client's text and never repeats
    record: Record
    sight: Sight | None
    account: Account | None = None

    @property
    def has_view(self) -> bool:
        return bool(self.sight or self.account)


class History:
    def __init__(self) -> None:
        self.entries: deque[Entry] = deque(maxlen=RECENT_REQUESTS)
        self._whole: deque[tuple[Entry, Sight]] = deque()
        self._numbers = itertools.count(1)

    def add(self, record: Record) -> None:
        entry = Entry(next(self._numbers), record, record.sight)
        record.sight = None
        self.entries.append(entry)
        if entry.sight:
            self._whole.append((entry, entry.sight))
            while self._holds_too_much():
                old, sight = self._whole.popleft()
                old.sight, old.account = (
                    None,
                    sight.account() if sight.length <= _MOST_LINES else None,
                )

    def find(self, number: str) -> Entry | None:
        return next((entry for entry in self.entries if str(entry.number) == number), None)

    def _holds_too_much(self) -> bool:
        size = sum(sight.size for _, sight in self._whole)
        return len(self._whole) > (WHOLE_REQUESTS if size <= _WHOLE_BYTES else 1)


def texts_of(api: ConversationApi, bodies: tuple[bytes, bytes], account: Account) -> Texts:
    """`bodies` are the client's and the one that was sent, which has the messages that stayed."""
    original, sent = (_texts_in(api, body) for body in bodies)
    return [
        (text, None if line.fate is Fate.DROPPED else next(sent))
        for text, line in zip(original, account.messages, strict=True)
    ]


def _texts_in(api: ConversationApi, body: bytes) -> Iterator[str]:
    for message in Document(api, body, read_prompt(body), None).conversation.messages:
        yield "\n".join(filter(None, map(_shown, message.pieces)))


def _shown(piece: Piece) -> str:
    match piece.kind:
        case Kind.MEDIA:
            return "(an image or attachment)"
        case Kind.REASONING if piece.text:
            return f"(reasoning) {piece.text}"
        case Kind.NAME:
            return f"(call) {piece.text}"
    return piece.text
