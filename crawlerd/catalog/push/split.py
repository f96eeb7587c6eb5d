"""Cuts a catalog into parts that Discovery puts together again without losing an offer.

Discovery links an offer only to resources that are in the same request or already have the offer, and looks up any
other resource id in every catalog. So each part repeats the offers of its resources, and each copy of an offer names
only the resources sent so far. The last copy is complete, and updates the earlier ones. Resources that share an offer
go into the same part if they fit.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from crawlerd.catalog.formats.content import LISTS, named_resources
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json, dump

_BYTES_PER_PLACE = 200


def places_size(catalog: Json) -> int:
    """What one resource's location rows count for. Discovr writes one for each place of its provider."""
    places = catalog["provider"].get("availableAt")
    return _BYTES_PER_PLACE * len(places) if isinstance(places, list) else 0


class Load(NamedTuple):
    """The size of one request in four measures, or the limit on each measure."""

    bytes: int = 0
    resources: int = 0
    offers: int = 0
    expanded: int = 0
    """The bytes of the rows that Discovery writes, each with a copy of its offers and of the top-level fields."""

    def plus(self, other: "Load") -> "Load":
        return Load(
            self.bytes + other.bytes,
            self.resources + other.resources,
            self.offers + other.offers,
            self.expanded + other.expanded,
        )

    def fits(self, limit: "Load") -> bool:
        return all(mine <= most for mine, most in zip(self, limit, strict=True))


def _resources_of_each(offers: list[Json], resources: list[Json]) -> list[Counter[int]]:
    """For each offer, how often it names each resource of its own catalog, by the resource's position."""
    position_of = {resource["id"]: position for position, resource in enumerate(resources)}
    counts = []
    for offer in offers:
        positions = [position_of[name] for name in named_resources(offer) if name in position_of]
        counts.append(Counter(positions))
    return counts


class _OfferGraph:
    """Which offers name which resources, by their positions in the catalog's lists, and how large each is."""

    def __init__(self, catalog: Json) -> None:
        self.resources: list[Json] = catalog.get("resources", [])
        self.offers: list[Json] = catalog.get("offers", [])
        self.top_level_size = len(dump(catalog | {name: [] for name in LISTS if name in catalog}))
        self.resource_sizes = [len(dump(each)) + 1 for each in self.resources]
        self.offer_sizes = [len(dump(each)) + 1 for each in self.offers]
        self.resources_of = _resources_of_each(self.offers, self.resources)
        self.offers_of: dict[int, list[int]] = defaultdict(list)
        self.row_sizes = [self.top_level_size + places_size(catalog) + size for size in self.resource_sizes]
        for offer, resources in enumerate(self.resources_of):
            for resource in resources:
                self.offers_of[resource].append(offer)
                self.row_sizes[resource] += self.offer_sizes[offer]

    def groups(self) -> Iterator[tuple[list[int], set[int]]]:
        """The resources that are joined through shared offers, with those offers."""
        seen: set[int] = set()
        for start in range(len(self.resources)):
            if start in seen:
                continue
            seen.add(start)
            group, offers = [start], set[int]()
            for resource in group:
                for offer in self.offers_of.get(resource, ()):
                    if offer not in offers:
                        offers.add(offer)
                        joined = [each for each in self.resources_of[offer] if each not in seen]
                        group += joined
                        seen.update(joined)
            yield sorted(group), offers

    def load_of(self, resources: list[int], offers: set[int]) -> Load:
        size = sum(self.resource_sizes[each] for each in resources)
        size += sum(self.offer_sizes[each] for each in offers)
        return Load(size, len(resources), len(offers), sum(self.row_sizes[each] for each in resources))


@dataclass
class _Part:
    resources: list[int] = field(default_factory=list)
    offers: dict[int, int] = field(default_factory=dict)
    """The size of each offer's copy in this part."""
    rows: set[int] = field(default_factory=set)
    """The resources whose rows Discovery writes for this part: its own, and earlier ones that share its offers."""
    load: Load = Load()  # noqa: RUF009


class _Splitter:
    def __init__(self, catalog: Json, limit: Load, max_offer_bytes: int) -> None:
        self._catalog = catalog
        self._graph = _OfferGraph(catalog)
        self._limit = limit._replace(bytes=limit.bytes - self._graph.top_level_size)
        self._bytes_left = max_offer_bytes
        self._parts: list[Json] = []
        self._part = _Part()
        self._sent: set[str] = set()
        self._holders: dict[int, list[int]] = defaultdict(list)
        self._copy_sizes: dict[int, int] = {}
        """The size of each offer with the names that were sent so far."""

    def split(self) -> list[Json]:
        if self._limit.bytes < 0:
            raise Fault("resource_too_large", "the catalog's own fields do not fit in one push")
        graph = self._graph
        for resources, offers in graph.groups():
            if graph.load_of(resources, offers).fits(self._limit):
                self._add_whole(resources, offers)
                continue
            for resource in resources:
                self._add_alone(resource)
        for offer, named in enumerate(graph.resources_of):
            if not named:
                self._refuse_if_over(graph.load_of([], {offer}), graph.offers[offer])
                self._add_whole([], {offer})
        self._close_part()
        return self._parts

    def _add_whole(self, resources: list[int], offers: set[int]) -> None:
        load = self._graph.load_of(resources, offers)
        if not self._part.load.plus(load).fits(self._limit):
            self._close_part()
        self._part.resources += resources
        self._part.offers.update((offer, self._graph.offer_sizes[offer]) for offer in offers)
        self._part.load = self._part.load.plus(load)

    def _add_alone(self, resource: int) -> None:
        """Adds one resource of a group that no single part can hold."""
        sizes = {offer: self._next_copy_size(offer, resource) for offer in self._graph.offers_of[resource]}
        load, rows = self._cost(resource, sizes)
        if not self._part.load.plus(load).fits(self._limit):
            self._close_part()
            load, rows = self._cost(resource, sizes)
            self._refuse_if_over(load, self._graph.resources[resource])
        self._part.resources.append(resource)
        self._part.offers.update(sizes)
        self._part.rows.update(rows)
        self._part.load = self._part.load.plus(load)
        self._copy_sizes.update(sizes)
        for offer in sizes:
            self._holders[offer].append(resource)

    def _next_copy_size(self, offer: int, resource: int) -> int:
        graph = self._graph
        if len(self._holders[offer]) + 1 == len(graph.resources_of[offer]):
            return graph.offer_sizes[offer]
        size = self._copy_sizes.get(offer) or len(dump(graph.offers[offer] | {"resourceIds": []})) + 1
        name_size = len(dump(graph.resources[resource]["id"])) + 1
        return size + name_size * graph.resources_of[offer][resource]

    def _cost(self, resource: int, sizes: dict[int, int]) -> tuple[Load, set[int]]:
        """The load and the rows that this resource would add to the current part."""
        part, graph = self._part, self._graph
        new_offers = [offer for offer in sizes if offer not in part.offers]
        rows = {resource}.union(*(self._holders[offer] for offer in new_offers))
        rows = {row for row in rows if row not in part.rows}
        growth = sum(size - part.offers.get(offer, 0) for offer, size in sizes.items())
        expanded = sum(graph.row_sizes[row] for row in rows)
        return Load(graph.resource_sizes[resource] + growth, 1, len(new_offers), expanded), rows

    def _refuse_if_over(self, load: Load, item: Json) -> None:
        if load.bytes > self._limit.bytes or load.offers > self._limit.offers:
            message = f"{item['id']} does not fit in one push with its offers"
            expected = f"at most {self._limit.bytes} bytes and {self._limit.offers} offers"
            raise Fault("resource_too_large", message, expected=expected, found=f"{load.bytes} bytes")
        if load.expanded > self._limit.expanded:
            message = f"Discovery would have to copy the offers of {item['id']} to too many resources at once"
            expected = f"at most {self._limit.expanded} bytes of copies"
            raise Fault("offer_too_wide", message, expected=expected, found=load.expanded)

    def _close_part(self) -> None:
        part, graph = self._part, self._graph
        if self._parts and not (part.resources or part.offers):
            return
        self._bytes_left -= sum(part.offers.values())
        if self._bytes_left < 0:
            widest = graph.offers[max(part.offers, key=part.offers.__getitem__)]
            message = f"offer {widest['id']} would have to be repeated in too many parts of the push"
            raise Fault("offer_too_wide", message)
        resources = [graph.resources[position] for position in part.resources]
        self._sent.update(each["id"] for each in resources)
        lists = {"resources": resources, "offers": list(self._offer_copies(sorted(part.offers)))}
        self._parts.append(self._catalog | {name: lists[name] for name in LISTS if name in self._catalog})
        self._part = _Part()

    def _offer_copies(self, offers: Iterable[int]) -> Iterator[Json]:
        for position in offers:
            offer, holders = self._graph.offers[position], self._holders.get(position)
            if holders is None or len(holders) == len(self._graph.resources_of[position]):
                yield offer
            else:
                yield offer | {"resourceIds": [name for name in named_resources(offer) if name in self._sent]}


def split(catalog: Json, limit: Load, max_offer_bytes: int) -> list[Json]:
    """Returns parts within `limit`. The first is sent as a FULL, and the others as MERGEs.

    `max_offer_bytes` bounds the copies of offers in all parts together.
    """
    return _Splitter(catalog, limit, max_offer_bytes).split()


def expanded_size(catalog: Json) -> int:
    """The bytes of the rows that Discovery makes of a catalog."""
    return sum(_OfferGraph(catalog).row_sizes)
