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
from crawlerd.catalog.push.delivery import Push
from crawlerd.catalog.push.footprint import Footprint
from crawlerd.catalog.push.harm import MAX_ITEMS_PER_PART
from crawlerd.catalog.push.screening import Neighbours, Seller, Survey
from crawlerd.db.queue import Priority
from crawlerd.db.sql import Queryable, Statements, as_json, to_column

SQL = Statements(__file__)

_MAX_HOSTS_PER_RESOURCE = 1000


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


def add(db: Queryable, footprints: Sequence[Footprint]) -> bool:
    """Records pushes that are about to be sent. Returns False if a push lost a provider id or a link meanwhile."""
    if not footprints:
        return True
    sharing = db.records(
        _SharedProvider, SQL["add"], {"footprints": as_json([_row(each) for each in footprints])}
    )
    deliveries.put_in_doubt(db, [row.other_id for row in sharing if row.is_rightful])
    notes = [
        Note(node_id, "", screening.provider_shared(row.provider_id))
        for row in sharing
        for node_id in (row.node_id, row.other_node)
    ]
    feedback.record(db, notes)
    return _own_their_providers(db, footprints) and _take_links(db, footprints)


def _own_their_providers(db: Queryable, footprints: Sequence[Footprint]) -> bool:
    for footprint in footprints:
        if footprint.wide_offers == "sent" and footprint.provider_id:
            parameters = {"provider": to_column(footprint.provider_id), "node_id": footprint.seller.node_id}
            if db.rows(SQL["provider"], parameters)[0].owner != footprint.seller.node_id:
                return False
    return True


def _take_links(db: Queryable, footprints: Sequence[Footprint]) -> bool:
    links = _link_rows(footprints)
    if len({(link["host"], link["offer"]) for link in links}) < len(links):
        return False
    if not links:
        return True
    return len(db.rows(SQL["take_links"], {"links": as_json(links)})) == len(links)


def take_back(db: Queryable, footprints: Sequence[Footprint]) -> None:
    """Deletes the footprints and links of pushes of which Discovery stored nothing."""
    if footprints:
        rows = [{"id": to_column(each.id), "push": each.push} for each in footprints]
        _reassign_providers(
            db, [row.provider_id for row in db.rows(SQL["take_back"], {"pushes": as_json(rows)})]
        )


def acknowledge(db: Queryable, pushes: Sequence[Push]) -> None:
    """Deletes the footprints that acknowledged pushes replaced, and has every affected catalog pushed again."""
    if not pushes:
        return
    footprints = [each.footprint for each in pushes if each.footprint]
    parameters = {
        "pushes": as_json([_push_row(each) for each in pushes]),
        "links": as_json(_link_rows(footprints)),
    }
    [row] = db.rows(SQL["acknowledge"], parameters)
    _reassign_providers(db, row.providers)
    outdated = [to_column(each.id) for each in footprints if _missed_a_master(db, each)]
    deliveries.put_in_doubt(db, row.urgent_hosts, Priority.URGENT)
    deliveries.put_in_doubt(db, [*row.affected, *outdated], Priority.FRESH)


def is_large(db: Queryable, identifier: str) -> bool:
    return bool(
        db.rows(SQL["is_large"], {"id": to_column(identifier), "most": MAX_ITEMS_PER_PART})[0].is_large
    )


def has_other_resources(db: Queryable, footprint: Footprint) -> bool:
    """Whether Discovery may hold a resource under the id that this push lacks."""
    held = {
        name for row in db.rows(SQL["resources"], {"id": to_column(footprint.id)}) for name in row.resources
    }
    return not held.issubset(footprint.resources)


def _missed_a_master(db: Queryable, footprint: Footprint) -> bool:
    """Whether a master with resources that this push names was recorded after the push was screened."""
    masters = _masters(db, footprint.id, footprint.outsiders)
    return any(not footprint.masters_seen.issuperset(holders) for holders in masters.values())


def _reassign_providers(db: Queryable, providers: list[str]) -> None:
    if providers:
        deliveries.put_in_doubt(
            db, [row.id for row in db.rows(SQL["reassign_providers"], {"providers": providers})]
        )


def _row(footprint: Footprint) -> dict[str, object]:
    seller = footprint.seller
    return {
        "id": to_column(footprint.id),
        "push": footprint.push,
        "node_id": seller.node_id,
        "provider_id": footprint.provider_id and to_column(footprint.provider_id),
        "wide_offers": footprint.wide_offers,
        "is_master": seller.is_master,
        "resources": _array(footprint.resources),
        "offers": _array(footprint.offers),
        "outsiders": _array(footprint.outsiders),
        "held_back": footprint.held_back,
        "is_large": footprint.is_large,
        "left_out": footprint.left_out,
        "is_rightful": screening.owns_by_name(seller.node_id, footprint.provider_id or ""),
    }


def _array(numbers: Sequence[int]) -> str:
    """Formats numbers as a Postgres array, which Postgres reads several times faster than JSON."""
    return "{" + as_json(numbers)[1:-1] + "}"


def _push_row(push: Push) -> dict[str, object]:
    return {
        "id": to_column(push.id),
        "push": push.footprint and push.footprint.push,
        "method": push.method,
        "is_off_sale": not push.is_on_sale,
    }


def _link_rows(footprints: Sequence[Footprint]) -> list[dict[str, object]]:
    return [{"dependent": to_column(each.id), **link._asdict()} for each in footprints for link in each.links]
