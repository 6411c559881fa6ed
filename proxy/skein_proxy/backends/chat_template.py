"""Learning which orders of roles a model's chat template takes.

Where the server can render a prompt, tiny conversations are tried: only that shows a message that
is dropped or moved with no error. Elsewhere, the template's first error has to tell.
"""

import re
from collections.abc import Set

from skein_proxy.apis.base import Json, chat_call
from skein_proxy.apis.mending import shapes
from skein_proxy.apis.mending.shapes import OF_ALTERNATION, OF_SYSTEM_MESSAGES, Shape
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.protocol import ErrorReply, TemplateError, Tokenizer

CALL_ID = "a1B2c3D4e"  # Mistral's templates insist on nine letters and digits
RAISED = (400, 500)  # the status of a template's error differs by server, build and template

# Servers pass on what a template raised. These are from Qwen's, Mistral's and Gemma's.
_ALTERNATION = re.compile(r"roles (?:must|do not) alternate", re.IGNORECASE)
_SYSTEM = re.compile(
    r"system message (?:must be at the beginning|that is not first)|unexpected message role"
    r"|system role not supported|only user, assistant and tool roles",
    re.IGNORECASE,
)
_ROLES = {
    shapes.SYSTEM: "system",
    shapes.DEVELOPER: "developer",
    shapes.USER: "user",
    shapes.REPLY: "assistant",
}
_NO_SUCH_ROUTE = (404, 405, 501)


def read_error(reply: ErrorReply) -> TemplateError | None:
    if _ALTERNATION.search(reply.words):
        return TemplateError(is_about_alternation=True)
    return TemplateError() if _SYSTEM.search(reply.words) else None


class KnownShapes:
    """What is known of one model's template."""

    def __init__(self) -> None:
        self.is_due = True  # the probes are to be tried
        self._rendered: dict[Shape, bool] = {}  # whether the template took each shape's probes
        self._suspected: frozenset[Shape] = frozenset()  # after its errors
        self.refused: frozenset[Shape] = frozenset()

    def doubt(self) -> None:
        """Learn it all again, since the server may have been started with another template.

        The probes' results hold until there are new ones, so a failed probe changes no prompt.
        """
        self.is_due = True
        self.acquit(self._suspected)

    async def probe(self, tokenizer: Tokenizer) -> None:
        """Try every shape, since a trim can turn one into another."""
        try:
            if tokenizer.can_render:
                self._rendered = {
                    shape: is_taken
                    for shape in Shape
                    if (is_taken := await self._takes(tokenizer, shape)) is not None
                }
            self.is_due = False
        except CallFailed as failure:
            self.is_due = failure.timed_out or failure.status not in (None, *_NO_SUCH_ROUTE)
        self._update()

    def suspect(self, error: TemplateError, sent: Set[Shape]) -> frozenset[Shape]:
        """Blame an error on some of the shapes that were `sent`, and return those now refused."""
        families = [OF_SYSTEM_MESSAGES, OF_ALTERNATION]
        for family in reversed(families) if error.is_about_alternation else families:
            unknown = family - self._rendered.keys()
            if unknown & sent:
                self._suspected |= unknown
                self._update()
                return unknown
        return frozenset()

    def acquit(self, suspects: Set[Shape]) -> None:
        self._suspected -= suspects
        self._update()

    def _update(self) -> None:
        failed = (shape for shape, is_taken in self._rendered.items() if not is_taken)
        self.refused = self._suspected.union(failed)

    async def _takes(self, tokenizer: Tokenizer, shape: Shape) -> bool | None:
        """Return None if the probes fail even without the shape, and so show nothing."""
        verdict = None
        for probe in shape.probes:
            plain = "".join(filter(str.isupper, probe))
            if await _is_rendered(tokenizer, probe.upper()):
                verdict = True
            elif shape in self.refused or await _is_rendered(tokenizer, plain):
                return False
        return verdict


async def _is_rendered(tokenizer: Tokenizer, letters: str) -> bool:
    """Return True if the prompt has the text of each of these messages, in their order.

    The first system messages may stand anywhere, since some templates put them last.
    """
    messages = [_message(letter, f"probe{number}x") for number, letter in enumerate(letters)]
    try:
        prompt = await tokenizer.render({"messages": messages})
    except CallFailed as failure:
        if failure.status in RAISED:
            return False
        raise
    places = [prompt.find(message["content"]) for message in messages if message["content"]]
    later = places[len(letters) - len(letters.lstrip(shapes.SYSTEM + shapes.DEVELOPER)) :]
    return -1 not in places and later == sorted(later)


def _message(letter: str, text: str) -> Json:
    if letter == shapes.CALL:
        return {"role": "assistant", "content": "", "tool_calls": [chat_call(CALL_ID, "f", "{}")]}
    if letter == shapes.RESULT:
        return {"role": "tool", "tool_call_id": CALL_ID, "content": text}
    return {"role": _ROLES[letter], "content": text}
