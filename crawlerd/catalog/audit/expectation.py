"""Plans the searches that check an acknowledged delivery, and judges their replies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog.audit import compare
from crawlerd.catalog.audit.compare import Summary
from crawlerd.catalog.audit.findings import AuditResult, Finding
from crawlerd.catalog.audit.readback import ROWS_PER_REQUEST, FoundContent, Rows, View
from crawlerd.catalog.formats.content import LISTS, is_nameless, is_provider_wide, is_valid_at, top_level_of
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.text import printable

_EXAMPLES = 3


@dataclass
class Expected:
    """What searches must show of a catalog on sale, whichever of some revisions Discovery holds.

    Attributes and offers are kept as hashes.
    """

    top_levels: list[Json] = field(default_factory=list)
    stored: set[str] = field(default_factory=set)
    """The ids of the resources that Discovery stores of any revision."""
    visible: dict[str, list[Summary]] = field(default_factory=dict)
    """The forms of each resource that a search must show of any revision."""
    required: set[str] = field(default_factory=set)
    """The resources that a search must show of every revision."""
    offers_of: dict[str, set[str]] = field(default_factory=dict)
    """For each resource that any revision offers, the offers that every revision has on it."""
    offers: dict[str, set[bytes]] = field(default_factory=dict)
    named: dict[str, set[str]] = field(default_factory=dict)
    """The catalog's own resources that each offer names in any revision."""
    wide_offers: set[str] = field(default_factory=set)

    @property
    def top_level(self) -> Json:
        return self.top_levels[-1]


class Check(NamedTuple):
    """Rows to ask for, and what the answer must be."""

    rows: Rows
    expected: Expected | None = None
    """None if nothing may be shown."""
    required: Sequence[str] = ()
    weight: int = 1
    """How many of a request's ROWS_PER_REQUEST rows the check is expected to return."""
    if_shown: Finding = Finding(AuditResult.ON_SALE, "a search still shows it")


@dataclass
class Checklist:
    checks: list[Check] = field(default_factory=list)
    if_all_pass: Finding = field(default=Finding(AuditResult.EQUAL, "it is off sale"))


def expect(catalogs: Iterable[Json], *, has_wide_offers: bool) -> Expected:
    """Works out what searches must show, from the revisions in order.

    `has_wide_offers` says that provider-wide offers were sent, which makes all resources visible.
    """
    expected, before = Expected(), None
    for catalog in catalogs:
        _add_revision(expected, catalog, before, has_wide_offers=has_wide_offers)
        before = catalog
    return expected


def _add_revision(expected: Expected, catalog: Json, before: Json | None, *, has_wide_offers: bool) -> None:
    unchanged = {id(item) for name in LISTS for item in (before or {}).get(name, ())}
    resources = {each["id"]: each for each in catalog.get("resources", ()) if not is_nameless(each)}
    offers_of, wide_offers = defaultdict(set), set()
    for offer in catalog.get("offers", ()):
        if id(offer) not in unchanged:
            expected.offers.setdefault(offer["id"], set()).add(compare.offer_digest(offer))
        for name in compare.own_names(offer, resources):
            offers_of[name].add(offer["id"])
            expected.named.setdefault(offer["id"], set()).add(name)
        if has_wide_offers and is_provider_wide(offer):
            wide_offers.add(offer["id"])
    for name, resource in resources.items():
        if id(resource) not in unchanged and compare.fits_model(resource):
            forms, summary = expected.visible.setdefault(name, []), compare.summarise(resource)
            if summary not in forms:
                forms.append(summary)
    shown = {
        name for name in (resources if wide_offers else offers_of) if compare.fits_model(resources[name])
    }
    if before is None:
        expected.required, expected.wide_offers, expected.offers_of = shown, wide_offers, dict(offers_of)
    else:
        expected.required &= shown
        expected.wide_offers &= wide_offers
        for name in expected.offers_of.keys() | offers_of.keys():
            expected.offers_of[name] = expected.offers_of.get(name, set()) & offers_of[name]
    expected.stored.update(resources)
    if (top_level := top_level_of(catalog)) not in expected.top_levels[-1:]:
        expected.top_levels.append(top_level)


def checklist_off_sale(discovery_id: str) -> Checklist:
    """Checks only that no search shows the catalog. Its content is pushed whole when it goes on sale again."""
    asked = [(View(), True), (View(), False), (View(is_valid=False), True)]
    return Checklist([Check(Rows(discovery_id, view, has_offer)) for view, has_offer in asked])


def checklist_wiped(discovery_id: str) -> Checklist:
    checklist = checklist_off_sale(discovery_id)
    left_over = Finding(AuditResult.STRAY, "inactive rows are left")
    for is_valid in (True, False):
        checklist.checks.append(Check(Rows(discovery_id, View(False, is_valid), True), if_shown=left_over))
    return checklist


def checklist_on_sale(
    discovery_id: str, expected: Expected, visible_to: Sequence[str], networks: Collection[str], now: datetime
) -> Checklist:
    """Checks the content in the catalog's first network, and one resource of it in each other network."""
    view = View(True, is_valid_at(expected.top_level, now), visible_to[0] if visible_to else None)
    checks = list(_ranges(Rows(discovery_id, view, True), sorted(expected.offers_of), expected))
    if expected.wide_offers or not expected.offers_of:
        unoffered = sorted(expected.stored - expected.offers_of.keys())
        checks += _ranges(Rows(discovery_id, view, False), unoffered, expected)
    if not expected.required:
        return Checklist(
            checks, Finding(AuditResult.UNCHECKED, "it has no offered resource that a search can show")
        )
    one_resource = [min(expected.required)]
    other_networks = {*networks, *visible_to} - {view.network} if visible_to else set()
    for network in sorted(other_networks):
        rows = Rows(discovery_id, view._replace(network=network), None, ids=one_resource)
        if network in visible_to:
            checks.append(Check(rows, expected, one_resource))
        else:
            left_over = Finding(AuditResult.STALE, f"it is still in the network {network}")
            checks.append(Check(rows, if_shown=left_over))
    hidden = len(expected.stored) - len(expected.required)
    remark = f"{hidden} of its {len(expected.stored)} resources cannot be checked" if hidden else ""
    return Checklist(checks, Finding(AuditResult.EQUAL, remark))


def _ranges(all_rows: Rows, names: list[str], expected: Expected) -> Iterator[Check]:
    """Splits the ids into adjoining ranges, open at both ends, so that any unexpected resource is in a range."""
    for first in range(0, max(1, len(names)), ROWS_PER_REQUEST):
        after = first + ROWS_PER_REQUEST
        start = names[first] if first else None
        end = names[after] if after < len(names) else None
        inside = names[first:after]
        required = [name for name in inside if name in expected.required]
        yield Check(all_rows._replace(start=start, end=end), expected, required, max(1, len(inside)))


def requests(checks: Sequence[Check]) -> Iterator[list[Check]]:
    """Groups checks into requests. Rows with offers hide rows without, so the two never share a request."""
    groups = defaultdict(list)
    for check in checks:
        groups[check.rows.view, check.rows.has_offer].append(check)
    for group in groups.values():
        joined: list[Check] = []
        for check in group:
            if joined and sum(each.weight for each in joined) + check.weight > ROWS_PER_REQUEST:
                yield joined
                joined = []
            joined.append(check)
        yield joined


def absent(check: Check, shown: FoundContent) -> list[str]:
    return [name for name in check.required if name not in shown.resources]


def views_to_seek_in(check: Check) -> list[View]:
    view = check.rows.view
    if check.expected and check.expected.top_level.get("validity"):
        return [view, view._replace(is_valid=not view.is_valid)]
    return [view]


def judge(check: Check, shown: FoundContent) -> Finding | None:
    """The difference that a reply suggests, if any. Extra offers are left to `extra_offers`."""
    if check.expected is None:
        return check.if_shown if shown.resources else None
    if strays := shown.resources.keys() - check.expected.stored:
        return Finding(AuditResult.STRAY, f"it shows resources that are not signed: {_examples(strays)}")
    if shown.resources and (outdated := _outdated(check.expected, shown)):
        return Finding(AuditResult.STALE, f"these differ from what was signed: {_examples(outdated)}")
    if missing := absent(check, shown):
        return Finding(AuditResult.SHORT, f"no search{_where(check)} finds {_examples(missing)}")
    return None


def lost(check: Check) -> Finding:
    return Finding(AuditResult.LOST, f"no search{_where(check)} finds any of it")


def _outdated(expected: Expected, shown: FoundContent) -> list[str]:
    comparable = [name for name in shown.resources if name in expected.visible]
    outdated = min((compare.changed_fields(each, shown.top_level) for each in expected.top_levels), key=len)
    wanted_offers = set(expected.wide_offers)
    for name in comparable:
        wanted_offers.update(expected.offers_of.get(name, ()))
        if not any(compare.is_same_resource(each, shown.resources[name]) for each in expected.visible[name]):
            outdated.append(f"resource {name}")
    copies = set(map(compare.offer_digest, shown.offers))
    for offer in shown.offers:  # An offer that no longer names a resource must have left it.
        lost = compare.own_names(offer, shown.resources) - expected.named.get(offer["id"], set())
        if lost and compare.offer_digest(offer) in expected.offers.get(offer["id"], ()):
            outdated.append(f"offer {offer['id']}")
    links = {
        (offer["id"], name) for offer in shown.offers for name in compare.own_names(offer, shown.resources)
    }
    for name in comparable:
        outdated += [
            f"offer {each}" for each in expected.offers_of.get(name, ()) if (each, name) not in links
        ]
    return outdated + [f"offer {name}" for name in wanted_offers if expected.offers[name].isdisjoint(copies)]


def extra_offers(check: Check, shown: FoundContent) -> list[Json]:
    """The offers in a reply that none of the revisions has. They may be another catalog's."""
    return [each for each in shown.offers if check.expected and each["id"] not in check.expected.offers]


def ended(offer_ids: Collection[str]) -> Finding:
    return Finding(AuditResult.STALE, f"it still shows offers that have ended: {_examples(offer_ids)}")


def _where(check: Check) -> str:
    return f" in {check.rows.view.network}" if check.rows.view.network else ""


def _examples(names: Collection[str]) -> str:
    listed = ", ".join(printable(name, 100) for name in sorted(set(names))[:_EXAMPLES])
    return f"{listed} and more" if len(set(names)) > _EXAMPLES else listed
