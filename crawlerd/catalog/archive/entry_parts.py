"""Splits a long entry for storage, so that each revision adds only the changes that it is the first to list."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import orjson

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.revision import ChangeList, Revision

_FEW_CHANGES = 8


class EntryParts(NamedTuple):
    frame: str
    """The entry with an empty list of changes, or the whole entry if `changes` is None."""
    changes: ChangeList | None
    new: dict[int, str]
    """The listed changes that are not stored yet, by their place."""


def split(text: str, number: int, previous: Revision | None) -> EntryParts:
    whole = EntryParts(text, None, {})
    if text.count('"toVersion"') <= _FEW_CHANGES:
        return whole
    frame, texts = _frame_and_changes(text)
    stored = previous.changes if previous and previous.changes else ChangeList(number, 0, ())
    known = {}
    if previous and previous.changes:
        known = dict(zip(_frame_and_changes(previous.entry_text)[1], _places(stored), strict=True))
    new = dict(enumerate(dict.fromkeys(each for each in texts if each not in known), stored.stored))
    known |= {each: place for place, each in new.items()}
    changes = ChangeList(stored.id, stored.stored + len(new), _runs([known[each] for each in texts]))
    # A proof needs the very text that was signed.
    if not texts or join(frame, changes, {place: each for each, place in known.items()}) != text:
        return whole
    return EntryParts(frame, changes, new)


def join(frame: str, changes: ChangeList, texts: Mapping[int, str]) -> str:
    listed = orjson.Fragment(f"[{','.join(texts[place] for place in _places(changes))}]")
    return jsonio.dump(jsonio.parse(frame.encode()) | {"changes": listed}).decode()


def _frame_and_changes(text: str) -> tuple[str, list[str]]:
    entry = jsonio.parse(text.encode())
    texts = [jsonio.dump(each).decode() for each in entry.get("changes") or ()]
    return jsonio.dump(entry | {"changes": []}).decode(), texts


def _places(changes: ChangeList) -> Iterator[int]:
    for first, last in zip(changes.runs[::2], changes.runs[1::2], strict=True):
        step = 1 if first <= last else -1
        yield from range(first, last + step, step)


def _runs(places: list[int]) -> tuple[int, ...]:
    runs: list[int] = []
    for place in places:
        if runs and abs(place - runs[-1]) == 1 and abs(place - runs[-2]) > abs(runs[-1] - runs[-2]):
            runs[-1] = place
        else:
            runs += [place, place]
    return tuple(runs)
