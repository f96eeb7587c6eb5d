"""Cuts a catalog into parts that Discovery puts together again without losing an offer.

Discovery links an offer only to resources that are pushed with it or already stored, and looks up any other
name in every catalog. So an offer travels, whole, with each of its resources, and resources that share an
offer stay together where they fit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from crawlerd.catalog.rules.content import LISTS, is_nameless, named_resources, resource_type
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json, dump


class _Links:
    """Which offers name which resources, by their places in the catalog's lists."""

    def __init__(self, catalog: Json) -> None:
        self.catalog = catalog
        self.resources: list[Json] = catalog.get("resources", [])
        self.offers: list[Json] = catalog.get("offers", [])
        self.place_of = {resource["id"]: place for place, resource in enumerate(self.resources)}
        self.resources_of = [
            {self.place_of[name] for name in named_resources(offer) if name in self.place_of}
            for offer in self.offers
        ]
        self.offers_of: dict[int, list[int]] = defaultdict(list)
        for offer, resources in enumerate(self.resources_of):
            for resource in resources:
                self.offers_of[resource].append(offer)

    def groups(self, starts: Iterable[int]) -> Iterator[tuple[list[int], set[int]]]:
        """The resources that are joined to each start through shared offers, with those offers."""
        seen: set[int] = set()
        for start in starts:
            if start in seen:
                continue
            seen.add(start)
            group, offers = [start], set[int]()
            for resource in group:
                for offer in self.offers_of.get(resource, ()):
                    if offer not in offers:
                        offers.add(offer)
                        group += self.resources_of[offer] - seen
                        seen |= self.resources_of[offer]
            yield sorted(group), offers

    def part(self, resources: Iterable[int], offers: Iterable[int]) -> Json:
        chosen = {
            "resources": [self.resources[place] for place in resources],
            "offers": [self.offers[place] for place in sorted(offers)],
        }
        return self.catalog | {name: chosen[name] for name in LISTS if name in self.catalog}


def split(catalog: Json, room: int) -> list[Json]:
    """Parts of at most `room` bytes each: the first goes as FULL, the others as MERGE."""
    links = _Links(catalog)
    room -= len(dump(links.part((), ())))
    if room < 0:
        raise Fault("resource_too_large", "the catalog's own fields do not fit in one push")
    resource_sizes = [len(dump(each)) + 1 for each in links.resources]
    offer_sizes = [len(dump(each)) + 1 for each in links.offers]

    def size(resources: Iterable[int], offers: Iterable[int]) -> int:
        return sum(resource_sizes[each] for each in resources) + sum(offer_sizes[each] for each in offers)

    def pieces() -> Iterator[tuple[list[int], set[int]]]:
        for resources, offers in links.groups(range(len(links.resources))):
            if size(resources, offers) <= room:
                yield resources, offers
            else:
                yield from (([each], set(links.offers_of[each])) for each in resources)
        yield from (([], {offer}) for offer, named in enumerate(links.resources_of) if not named)

    parts: list[tuple[list[int], set[int]]] = [([], set())]
    used = 0
    for resources, offers in pieces():
        if (alone := size(resources, offers)) > room:
            item = links.resources[resources[0]] if resources else links.offers[min(offers)]
            message = f"{item['id']} does not fit in one push with its offers"
            raise Fault("resource_too_large", message, expected=f"at most {room} bytes", found=alone)
        if used + (added := size(resources, offers - parts[-1][1])) > room:
            parts.append(([], set()))
            used, added = 0, alone
        parts[-1][0].extend(resources)
        parts[-1][1].update(offers)
        used += added
    return [links.part(resources, offers) for resources, offers in parts]


def difference(old: Json, new: Json) -> Json | None:
    """A part whose MERGE takes Discovery from `old` to exactly `new`, or None if that cannot be shown.

    A MERGE deletes nothing and re-indexes by type, so only additions and edits in place qualify.
    """
    if dump({k: v for k, v in old.items() if k not in LISTS}) != dump(
        {k: v for k, v in new.items() if k not in LISTS}
    ):
        return None
    resources, offers = _edits(old, new, "resources"), _edits(old, new, "offers")
    if resources is None or offers is None or not (resources or offers):
        return None
    links = _Links(new)
    starts = []
    for before, after in resources:
        if is_nameless(after) or (before and resource_type(before) != resource_type(after)):
            return None
        starts.append(links.place_of[after["id"]])
    for before, after in offers:
        # An offer that loses a resource, or is provider-wide, leaves copies that a MERGE does not reach.
        names = named_resources(after)
        if not names or (before and not set() < set(named_resources(before)) <= set(names)):
            return None
        starts += [links.place_of.get(name, -1) for name in names]
    if -1 in starts:
        return None
    groups = list(links.groups(starts))
    part = links.part([each for group, _ in groups for each in group], set().union(*(o for _, o in groups)))
    outside = any(name not in links.place_of for o in part.get("offers", ()) for name in named_resources(o))
    return None if outside else part


def _edits(old: Json, new: Json, name: str) -> list[tuple[Json | None, Json]] | None:
    """Each added or changed item with what it replaces; None if one was removed."""
    before = {item["id"]: item for item in old.get(name, ())}
    edits = []
    for item in new.get(name, ()):
        earlier = before.pop(item["id"], None)
        if earlier is not item and dump(earlier) != dump(item):
            edits.append((earlier, item))
    return None if before else edits
