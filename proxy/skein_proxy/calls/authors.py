"""Who wrote a text in a user or system message. Only the user is the user."""

from skein_proxy.calls.agents import AGENTS
from skein_proxy.calls.general import GENERAL, TAGGED
from skein_proxy.calls.record import Author, Mode, Note

_START = 2000  # characters in which a text shows whose it is
_NEAR = 400  # characters in which a note shows what it is about


def author_of(text: str, is_system: bool = False) -> Author:
    start = text[:_START]
    known = (
        author
        for agent in (*AGENTS, GENERAL)
        for form, author in agent.authors
        if form.match(start)
    )
    author = next(known, Author.AGENT if is_system or TAGGED.fullmatch(text) else Author.USER)
    return Author.AGENT if is_system and author is Author.USER else author


def lists_in(text: str) -> list[str]:
    """Return the lists of skills and sub-agents in an agent's note."""
    return [listed for agent in AGENTS for listed in agent.listing.findall(text)]


def read_note(text: str, author: Author) -> Note:
    """Return what a text that is not the user's says has happened."""
    ended = [job for agent in AGENTS for job in agent.ended_job.findall(text)]
    if author is not Author.AGENT:  # its words are data
        return Note(ended)
    changed = [path for agent in AGENTS for path in agent.changed_file.findall(text)]
    folders = (found[1].strip() for agent in AGENTS if (found := agent.folder.search(text)))
    mode = mode_in(text)
    has_notes = any(agent.project_notes.search(text, 0, _NEAR) for agent in AGENTS)
    return Note(ended, changed, next(folders, ""), mode, has_notes or mode is Mode.BEGINS)


def mode_in(text: str) -> Mode | None:
    if any(agent.mode_ends.search(text, 0, _NEAR) for agent in AGENTS):
        return Mode.ENDS
    return Mode.BEGINS if any(each.mode_begins.search(text, 0, _NEAR) for each in AGENTS) else None


def report_in(text: str) -> tuple[int, int]:
    """Return where a sub-agent's own words are in the message that delivers them."""
    found = next(filter(None, (agent.report.search(text) for agent in AGENTS)), None)
    return found.span(1) if found else (0, len(text))
