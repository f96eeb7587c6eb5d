"""Stores footprints, the owners of provider ids, and links: offers on another catalog's resources.

When a push affects another catalog in Discovery, that catalog's delivery is marked `in_doubt`, so that it is screened
and pushed again.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from crawlerd.catalog import feedback
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats.content import provider_id
from crawlerd.catalog.push import deliveries, screening
from crawlerd.catalog.push.delivery import Method
from crawlerd.catalog.push.footprint import Footprint
from crawlerd.catalog.push.screening import Neighbours, Seller, Survey
from crawlerd.db.sql import Queryable, Statements, as_json, to_column

SQL = Statements(__file__)

_MAX_HOSTS_PER_RESOURCE = 1000


class Imprint(NamedTuple):
    """A footprint with the catalog's id in Discovery."""

    id: str
    footprint: Footprint


class Arrival(NamedTuple):
    """An acknowledged push or wipe."""

    id: str
    method: Method
    footprint: Footprint | None


class _SharedProvider(NamedTuple):
    """A publisher uses a provider id under which another publisher's catalog has sent provider-wide offers."""

    provider_id: str
    node_id: str
    is_rightful: bool
    other_id: str
    other_node: str


def neighbours(db: Queryable, identifier: str, seller: Seller, surveyed: Survey) -> Neighbours:
    """Looks up the other catalogs that this catalog's offers could show on. Most catalogs need no query."""
    owner, users = None, []
    provider = provider_id(surveyed.catalog)
    if surveyed.wide_offers and surveyed.is_active and provider:
        [row] = db.rows(SQL["provider"], {"provider": to_column(provider), "node_id": seller.node_id})
        owner, users = row.owner, row.users
    names = screening.linkable_outsiders(surveyed, seller)
    masters = _masters(db, identifier, names)
    ordinary = _ordinary(db, identifier, names if seller.is_trusted else list(masters))
    hosts = sorted({host for holders in (*masters.values(), *ordinary.values()) for host in holders})
    taken = []
    if hosts:
        offers = [screening.name_hash(each) for each in surveyed.outside_offers]
        taken = db.rows(SQL["taken"], {"id": to_column(identifier), "hosts": hosts, "names": offers})
    return Neighbours(owner, users, masters, ordinary, frozenset((row.host, row.offer) for row in taken))


def _masters(db: Queryable, identifier: str, names: Sequence[int]) -> dict[int, list[str]]:
    masters = defaultdict(list)
    if names:
        for row in db.rows(SQL["masters"], {"id": to_column(identifier), "names": list(names)}):
            masters[row.name].append(row.id)
    return dict(masters)


def _ordinary(db: Queryable, identifier: str, names: list[int]) -> dict[int, list[str]]:
    if not names:
        return {}
    parameters = {"id": to_column(identifier), "names": names, "most": _MAX_HOSTS_PER_RESOURCE}
    return {row.name: row.hosts or [] for row in db.rows(SQL["ordinary"], parameters)}


def leave(db: Queryable, imprints: Sequence[Imprint]) -> bool:
    """Records pushes that are parameters to be sent. Returns False if a push lost a provider id or a link meanwhile."""
    if not imprints:
        return True
    sharing = db.records(
        _SharedProvider, SQL["leave"], {"imprints": as_json([_row(each) for each in imprints])}
    )
    deliveries.put_in_doubt(db, [row.other_id for row in sharing if row.is_rightful])
    notes = [
        Note(node_id, "", screening.provider_shared(row.provider_id))
        for row in sharing
        for node_id in (row.node_id, row.other_node)
    ]
    feedback.record(db, notes)
    return _own_their_providers(db, imprints) and _take_links(db, imprints)


def _own_their_providers(db: Queryable, imprints: Sequence[Imprint]) -> bool:
    for _, footprint in imprints:
        if footprint.wide_offers == "sent" and footprint.provider_id:
            parameters = {"provider": to_column(footprint.provider_id), "node_id": footprint.seller.node_id}
            if db.rows(SQL["provider"], parameters)[0].owner != footprint.seller.node_id:
                return False
    return True


def _take_links(db: Queryable, imprints: Sequence[Imprint]) -> bool:
    links = _link_rows(imprints)
    if len({(link["host"], link["offer"]) for link in links}) < len(links):
        return False
    if not links:
        return True
    return len(db.rows(SQL["take_links"], {"links": as_json(links)})) == len(links)


def take_back(db: Queryable, imprints: Sequence[Imprint]) -> None:
    """Deletes the footprints and links of pushes of which Discovery stored nothing."""
    if imprints:
        rows = [{"id": to_column(each.id), "push": each.footprint.push} for each in imprints]
        _reassign_providers(
            db, [row.provider_id for row in db.rows(SQL["take_back"], {"arrivals": as_json(rows)})]
        )


def arrive(db: Queryable, arrivals: Sequence[Arrival]) -> None:
    """Deletes the footprints that acknowledged pushes replaced, and has every affected catalog pushed again."""
    if not arrivals:
        return
    imprints = [Imprint(each.id, each.footprint) for each in arrivals if each.footprint]
    parameters = {
        "arrivals": as_json([_arrival_row(each) for each in arrivals]),
        "links": as_json(_link_rows(imprints)),
    }
    [row] = db.rows(SQL["arrive"], parameters)
    _reassign_providers(db, row.providers)
    outdated = [to_column(each.id) for each in imprints if _missed_a_master(db, each)]
    deliveries.put_in_doubt(db, [*row.affected, *outdated])


def _missed_a_master(db: Queryable, imprint: Imprint) -> bool:
    """Whether a master with resources that this push names was recorded after the push was screened."""
    masters = _masters(db, imprint.id, imprint.footprint.outsiders)
    return any(not imprint.footprint.masters_seen.issuperset(holders) for holders in masters.values())


def _reassign_providers(db: Queryable, providers: list[str]) -> None:
    if providers:
        deliveries.put_in_doubt(
            db, [row.id for row in db.rows(SQL["reassign_providers"], {"providers": providers})]
        )


def _row(imprint: Imprint) -> dict[str, object]:
    footprint, seller = imprint.footprint, imprint.footprint.seller
    return {
        "id": to_column(imprint.id),
        "push": footprint.push,
        "node_id": seller.node_id,
        "provider_id": footprint.provider_id and to_column(footprint.provider_id),
        "wide_offers": footprint.wide_offers,
        "is_master": seller.is_master,
        "resources": _array(footprint.resources),
        "offers": _array(footprint.offers),
        "outsiders": _array(footprint.outsiders),
        "held_back": footprint.held_back,
        "is_rightful": screening.owns_by_name(seller.node_id, footprint.provider_id or ""),
    }


def _array(numbers: Sequence[int]) -> str:
    """Formats numbers as a Postgres array, which Postgres reads several times faster than JSON."""
    return "{" + as_json(numbers)[1:-1] + "}"


def _arrival_row(arrival: Arrival) -> dict[str, object]:
    push = arrival.footprint.push if arrival.footprint else None
    return {"id": to_column(arrival.id), "push": push, "method": arrival.method}


def _link_rows(imprints: Sequence[Imprint]) -> list[dict[str, object]]:
    return [
        {"dependent": to_column(each.id), **link._asdict()}
        for each in imprints
        for link in each.footprint.links
    ]
