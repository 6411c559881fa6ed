"""A conversation being edited: the three edits, and the size that they leave."""

from collections.abc import Iterable, Sequence

from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Conversation, Kind, Piece, Role
from skein_proxy.trim.report import Fate, Trim
from skein_proxy.trim.shorten import shorten_arguments, shorten_text
from skein_proxy.trim.size import UNLIMITED, Costs, Size, json_bytes

Place = tuple[int, int]  # message index, piece index

_SHORTEST_KEPT = Size(16, 64)  # of a shortened text, beside its marker


class Draft:
    """Grows step by step. `size` covers what has been added so far, as edited."""

    def __init__(self, conversation: Conversation, costs: Costs, guarded: bool) -> None:
        self._messages = conversation.messages
        self._costs = costs
        self._guarded = guarded
        self._sizes: dict[int, Size] = {}  # of the messages that can be edited
        self._old: set[int] = set()  # messages that a user message follows
        self._reasoned: list[int] = []  # the others that hold reasoning
        self._edits: dict[int, dict[int, tuple[str, Size]]] = {}
        self._fates: dict[int, Fate] = {}
        self.size = self.fixed = costs.of_preamble(conversation)
        self.marker = costs.of_text(markers.DROPPED, guarded)
        self._marked = False
        self._gap = costs.of_text(markers.SHORTENED, True)
        self._shortest = self._gap + _SHORTEST_KEPT

    def add(self, span: Sequence[int]) -> list[int]:
        """Append a step, and return those of its messages that may be edited."""
        editable, reasoned, old = [], [], False
        for index in reversed(span):
            message = self._messages[index]
            old = old or message.role is Role.USER
            size = self._costs.of_message(message, old)
            self.size += size
            if message.role is Role.SYSTEM:
                self.fixed += size
                continue
            editable.append(index)
            self._sizes[index] = size
            if old:
                self._old.add(index)
            elif any(piece.kind is Kind.REASONING for piece in message.pieces):
                reasoned.append(index)
        if old:
            self._age_reasoning()
        self._reasoned += reasoned
        return editable[::-1]

    def _age_reasoning(self) -> None:
        """A user message has come, so the template may now hide the reasoning before it."""
        for index in self._reasoned:
            if index in self._sizes:
                places = self.places([index])
                before = sum(map(self._size_at, places), Size())
                self._old.add(index)
                self._resize(index, sum(map(self._size_at, places), Size()) - before)
        self._reasoned.clear()

    def size_of(self, step: Iterable[int]) -> Size:
        return sum((self._sizes[index] for index in step), Size())

    def mask(self, step: Iterable[int], pinned: bool) -> None:
        """Stub results, reasoning and images. A pinned step keeps the user's own images."""
        for index in step:
            message = self._messages[index]
            for number, piece in enumerate(message.pieces):
                spared = pinned and piece.kind is Kind.IMAGE and message.role is Role.USER
                if piece.kind in markers.STUBS and not spared:
                    self._mask((index, number))

    def images(self, step: Iterable[int]) -> list[Place]:
        return [place for place in self.places(step) if self.piece(place).kind is Kind.IMAGE]

    def drop(self, step: Iterable[int]) -> None:
        for index in step:
            self.size -= self._sizes.pop(index)
            self._edits.pop(index, None)
            self._fates[index] = Fate.DROPPED
        if not self._marked:
            self.size += self.marker
            self._marked = True

    def places(self, step: Iterable[int]) -> list[Place]:
        return [
            (index, number) for index in step for number in range(len(self._messages[index].pieces))
        ]

    def piece(self, place: Place) -> Piece:
        return self._messages[place[0]].pieces[place[1]]

    def shorten(self, places: Sequence[Place], excess: Size, room: Size) -> None:
        """Free `excess`, or as much as can be, by cutting the largest pieces down to one level."""
        places = [place for place in places if self.piece(place).kind is not Kind.NAME]
        sizes = [self._size_at(place) for place in places]

        def cut_to(level: float) -> list[Size]:
            return [
                self._at_level(place, size, level, room)
                for place, size in zip(places, sizes, strict=True)
            ]

        allowed = sum(sizes, Size()) - excess
        low, high = 0.0, 1.0
        for _ in range(16):
            level = (low + high) / 2
            low, high = (
                (level, high) if sum(cut_to(level), Size()).within(allowed) else (low, level)
            )
        for place, size, wanted in zip(places, sizes, cut_to(low), strict=True):
            if wanted != size:
                self._shorten(place, wanted)

    def finish(self) -> Trim:
        edits = {
            index: {number: text for number, (text, _) in pieces.items()}
            for index, pieces in self._edits.items()
        }
        if self._marked and (place := self._marker_place()):
            pieces = edits.setdefault(place[0], {})
            pieces[place[1]] = pieces.get(place[1], self.piece(place).text) + markers.DROPPED
        return Trim(self.size, self._fates, edits)

    def _marker_place(self) -> Place | None:
        """The end of the task, where the marker stays put from one cut to the next; else the first text."""
        texts = [at for at in self.places(sorted(self._sizes)) if self.piece(at).kind in _MARKABLE]
        reply = next(
            (i for i, message in enumerate(self._messages) if message.role is Role.ASSISTANT), 0
        )
        opening = [place for place in texts if place[0] < reply]
        return opening[-1] if opening else next(iter(texts), None)

    def _size_at(self, place: Place) -> Size:
        piece, old = self.piece(place), place[0] in self._old
        if (edit := self._edits.get(place[0], {}).get(place[1])) is None:
            return self._costs.of_piece(piece, old)
        return edit[1] if self._costs.shows(piece, old) else Size(0, edit[1].guard_bytes)

    def _resize(self, index: int, change: Size) -> None:
        self.size += change
        self._sizes[index] += change

    def _stub_size(self, piece: Piece) -> Size:
        size = self._costs.of_text(markers.STUBS[piece.kind], piece.guard_bytes > 0)
        return (
            size + Size(0, markers.TEXT_PART_BYTES)
            if piece.kind is Kind.IMAGE and size.guard_bytes
            else size
        )

    def _mask(self, place: Place) -> None:
        piece = self.piece(place)
        size, stub = self._size_at(place), self._stub_size(piece)
        if size.tokens > stub.tokens or (self._guarded and size.guard_bytes > stub.guard_bytes):
            self._replace(place, markers.STUBS[piece.kind], stub, Fate.MASKED)

    def _at_level(self, place: Place, size: Size, level: float, room: Size) -> Size:
        """The piece's size once it takes at most `level` of the room; `size` if it is left alone."""
        share, piece = size.share_of(room), self.piece(place)
        if share <= level:
            return size
        if piece.kind is Kind.IMAGE:
            return self._stub_size(piece)
        least, scaled = self._shortest, size * (level / share)
        wanted = Size(
            max(scaled.tokens, least.tokens),
            max(scaled.guard_bytes, least.guard_bytes) if piece.guard_bytes else 0,
        )
        return wanted if wanted.share_of(room) < share else size

    def _shorten(self, place: Place, wanted: Size) -> None:
        piece = self.piece(place)
        if piece.kind is Kind.IMAGE:
            self._mask(place)
            return
        counts = self._costs.counts[piece.text]
        shown = self._size_at(place).tokens > 0
        room = Size(
            wanted.tokens if shown else UNLIMITED,
            wanted.guard_bytes if self._guarded and piece.guard_bytes else UNLIMITED,
        )
        if piece.kind is Kind.ARGUMENTS:
            text, tokens = shorten_arguments(piece.text, counts, room), wanted.tokens
        else:
            text, kept = shorten_text(piece.text, counts, room - self._gap)
            tokens = (kept + self._gap).tokens
        self._replace(
            place, text, Size(tokens, json_bytes(text) if piece.guard_bytes else 0), Fate.SHORTENED
        )

    def _replace(self, place: Place, text: str, size: Size, fate: Fate) -> None:
        index, number = place
        before = self._size_at(place)
        self._edits.setdefault(index, {})[number] = text, size
        self._resize(index, self._size_at(place) - before)
        if self._fates.get(index) is not Fate.SHORTENED:
            self._fates[index] = fate


_MARKABLE = (Kind.TEXT, Kind.RESULT)
