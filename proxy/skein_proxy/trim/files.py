"""Which calls changed each file, and so which earlier results are out of date."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from skein_proxy.trim.changes import ANY_FILE, Change
from skein_proxy.trim.names import base_name, same_file
from skein_proxy.trim.outcomes import Effect
from skein_proxy.trim.steps import Call


@dataclass
class Files:
    # The newest call that surely changed each file, oldest first.
    changed: dict[str, Call] = field(default_factory=dict)
    # Every change that may have been made, by its file's base name.
    _changes: dict[str, tuple[tuple[Call, Change], ...]] = field(default_factory=dict)
    _committed: int = -1  # the number of the last call that made a commit

    def copy(self) -> "Files":
        return Files(dict(self.changed), dict(self._changes), self._committed)

    def add(self, call: Call) -> None:
        action = call.action
        if action.shell and "git commit" in action.shell.command and not call.outcome.failed:
            self._committed = call.number
        if not action.changes or call.outcome.effect is Effect.NONE:
            return
        for asked in action.changes:
            for change in list(self._reverted(asked)) if asked.is_revert else [asked]:
                name = base_name(change.path)
                self._changes[name] = (*self._changes.get(name, ()), (call, change))
                if call.outcome.effect is Effect.MADE and name != ANY_FILE:
                    self.changed.pop(change.path, None)
                    self.changed[change.path] = call

    def changes_after(self, call: Call) -> list[tuple[Call, Change]]:
        """Return the later changes to the files that a call was about, or that a search found."""
        found = []
        for path in call.files_shown if self._changes else ():
            for edit, change in self._changes.get(base_name(path), ()):
                if edit.number <= call.number or not same_file(path, change.path):
                    continue
                if change.old is not None or path in call.action.files:
                    found.append((edit, change))
                elif f"{path}:" in call.result:  # of a search, only this file's lines are replaced
                    found.append((edit, Change(path, f"{path}:", "")))
        for edit, change in self._changes.get(ANY_FILE, ()) if call.files_shown else ():
            if (
                edit.number > call.number
                and change.old
                and any(change.old in item.text for item in (call.given, *call.results) if item)
            ):
                found.append((edit, change))
        return found

    def is_overwritten(self, call: Call) -> bool:
        return any(change.old is None for _, change in self.changes_after(call))

    def last_whole_write(self, name: str) -> Call | None:
        changes = reversed(self._changes.get(name, ()))
        return next((call for call, change in changes if change.old is None and change.new), None)

    def _reverted(self, revert: Change) -> Iterator[Change]:
        """A revert removes the lines that were written to its file, or to any since a commit."""
        uncommitted = (path for path, call in self.changed.items() if call.number > self._committed)
        for path in uncommitted if revert.path == ANY_FILE else [revert.path]:
            earlier = (change for _, change in self._changes.get(base_name(path), ()))
            written = (
                line for each in earlier if same_file(each.path, path) for line in each.added()
            )
            yield Change(path, "\n".join(written), "")
