"""Reading what a server reports. Any part may be missing or of another shape, and is then None."""

from typing import Any

from skein_proxy.apis.base import Json, positive_int


def at(report: object, *keys: str) -> Any:
    for key in keys:
        report = report.get(key) if isinstance(report, dict) else None
    return report


def limit_at(report: object, *keys: str) -> int | None:
    return positive_int(at(report, *keys))


def flag_at(report: object, *keys: str) -> bool | None:
    return flag if isinstance(flag := at(report, *keys), bool) else None


def texts_at(report: object, *keys: str) -> list[str]:
    found = at(report, *keys)
    return [text for text in found if isinstance(text, str)] if isinstance(found, list) else []


def entries_at(report: object, key: str, named_by: str) -> list[Json]:
    """The objects in a list that have a text under `named_by`."""
    found = at(report, key)
    listed = found if isinstance(found, list) else ()
    return [entry for entry in listed if isinstance(at(entry, named_by), str)]
