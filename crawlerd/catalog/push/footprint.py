"""A footprint holds the ids that a push puts into Discovery: its provider id, and hashes of its items' ids.

`screening` uses other catalogs' footprints to find out whose goods an offer would show on.
"""

from collections.abc import Sequence
from typing import NamedTuple

from crawlerd.catalog.formats.content import is_provider_wide, provider_id
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import Revision
from crawlerd.catalog.push import screening
from crawlerd.catalog.push.bad_items import Cleaned, LeftOut
from crawlerd.catalog.push.screening import Link, Neighbours, Screened, Seller, Survey, WideOffers, name_hash
from crawlerd.ids import fingerprint


class Footprint(NamedTuple):
    id: str
    """The catalog's id in Discovery."""
    push: str
    """Identifies the push. A retry of the same push has the same value."""
    seller: Seller
    provider_id: str | None
    resources: list[int]
    offers: list[int]
    wide_offers: WideOffers = "none"
    outsiders: Sequence[int] = ()
    """Hashes of the resource ids that the offers name and the catalog itself lacks."""
    held_back: str | None = None
    links: Sequence[Link] = ()
    masters_seen: frozenset[str] = frozenset()
    """The master catalogs that had any of the `outsiders` when the push was screened."""
    is_large: bool = False
    left_out: LeftOut = "nothing"


def of_full(
    identifier: str,
    revision: Revision,
    seller: Seller,
    surveyed: Survey,
    neighbours: Neighbours,
    sent: Screened,
) -> Footprint:
    outsiders = screening.linkable_outsiders(surveyed, seller)
    variant = (sent.wide_offers, sent.held_back or "", str(seller.is_master), str(len(outsiders)))
    return Footprint(
        id=identifier,
        push=fingerprint(revision.catalog, str(revision.number), *variant),
        seller=seller,
        provider_id=provider_id(sent.catalog),
        resources=list(map(name_hash, surveyed.own)),
        offers=_offers(sent.catalog, seller),
        wide_offers=sent.wide_offers,
        outsiders=outsiders,
        held_back=sent.held_back,
        links=sent.links,
        masters_seen=frozenset(master for masters in neighbours.masters.values() for master in masters),
    )


def with_left_out(footprint: Footprint, cleaned: Cleaned) -> Footprint:
    held_back = "; ".join(filter(None, (cleaned.held_back, footprint.held_back)))
    push = fingerprint(footprint.push, cleaned.left_out, held_back)
    return footprint._replace(push=push, left_out=cleaned.left_out, held_back=held_back)


def of_merge(identifier: str, revision: Revision, seller: Seller, part: Json) -> Footprint:
    resources = [name_hash(each["id"]) for each in part.get("resources", ())]
    push = fingerprint(revision.catalog, str(revision.number), "merge")
    return Footprint(identifier, push, seller, provider_id(part), resources, _offers(part, seller))


def _offers(catalog: Json, seller: Seller) -> list[int]:
    return [
        name_hash(each["id"])
        for each in catalog.get("offers", ())
        if seller.is_master or is_provider_wide(each)
    ]
