"""Plans the searches that check an acknowledged delivery, and judges their replies."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog.audit import compare
from crawlerd.catalog.audit.compare import Summary
from crawlerd.catalog.audit.findings import AuditResult, Finding
from crawlerd.catalog.audit.readback import ROWS_PER_REQUEST, FoundContent, Rows, View
from crawlerd.catalog.formats.content import is_nameless, is_provider_wide, top_level_of
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.text import parse_time, printable

_EXAMPLES = 3


@dataclass(frozen=True)
class Expected:
    """What searches must show of a catalog on sale. Attributes and offers are kept as hashes."""

    top_level: Json
    stored: frozenset[str]
    """The ids of the resources that Discovery stores."""
    visible: dict[str, Summary]
    """The stored resources that a search must show."""
    offers_of: dict[str, list[str]]
    offers: dict[str, bytes]
    wide_offers: list[str]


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


def expect(catalog: Json, *, has_wide_offers: bool) -> Expected:
    """Works out what searches must show of a catalog that is on sale.

    `has_wide_offers` says that its provider-wide offers were sent, which makes all its resources visible.
    """
    resources = {each["id"]: each for each in catalog.get("resources", ()) if not is_nameless(each)}
    offers_of, offers, wide_offers = defaultdict(list), {}, []
    for offer in catalog.get("offers", ()):
        offers[offer["id"]] = compare.offer_digest(offer, resources)
        for name in compare.own_names(offer, resources):
            offers_of[name].append(offer["id"])
        if has_wide_offers and is_provider_wide(offer):
            wide_offers.append(offer["id"])
    visible = _summaries(resources, resources if wide_offers else offers_of)
    return Expected(
        top_level_of(catalog), frozenset(resources), visible, dict(offers_of), offers, wide_offers
    )


def _summaries(resources: dict[str, Json], offered: Collection[str]) -> dict[str, Summary]:
    """Summarises the resources that a search must show: those that have an offer and fit Discovery's model."""
    summaries = {}
    for name, resource in resources.items():
        if name in offered and compare.fits_model(resource):
            summaries[name] = compare.summarise(resource)
    return summaries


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
    view = View(True, _is_valid(expected.top_level, now), visible_to[0] if visible_to else None)
    checks = list(_ranges(Rows(discovery_id, view, True), sorted(expected.offers_of), expected))
    if expected.wide_offers:
        unoffered = sorted(expected.stored - expected.offers_of.keys())
        checks += _ranges(Rows(discovery_id, view, False), unoffered, expected)
    if not expected.visible:
        return Checklist(
            checks, Finding(AuditResult.UNCHECKED, "it has no offered resource that a search can show")
        )
    one_resource = [min(expected.visible)]
    other_networks = {*networks, *visible_to} - {view.network} if visible_to else set()
    for network in sorted(other_networks):
        rows = Rows(discovery_id, view._replace(network=network), None, ids=one_resource)
        if network in visible_to:
            checks.append(Check(rows, expected, one_resource))
        else:
            left_over = Finding(AuditResult.STALE, f"it is still in the network {network}")
            checks.append(Check(rows, if_shown=left_over))
    hidden = len(expected.stored) - len(expected.visible)
    remark = f"{hidden} of its {len(expected.stored)} resources cannot be checked" if hidden else ""
    return Checklist(checks, Finding(AuditResult.EQUAL, remark))


def _is_valid(top_level: Json, now: datetime) -> bool:
    """Guesses whether Discovery sees the catalog as valid now. Missing resources are then sought in both views."""
    validity = top_level.get("validity")
    if not isinstance(validity, dict):
        return True
    start, end = parse_time(validity.get("startDate")), parse_time(validity.get("endDate"))
    if start and now < start:
        return False
    return end is None or now <= end


def _ranges(all_rows: Rows, names: list[str], expected: Expected) -> Iterator[Check]:
    """Splits the ids into adjoining ranges, open at both ends, so that any unexpected resource is in a range."""
    for first in range(0, max(1, len(names)), ROWS_PER_REQUEST):
        after = first + ROWS_PER_REQUEST
        start = names[first] if first else None
        end = names[after] if after < len(names) else None
        inside = names[first:after]
        required = [name for name in inside if name in expected.visible]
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
    """The difference that a reply suggests, if any. Extra offers are ignored: they may be another catalog's."""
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
    outdated = compare.changed_fields(expected.top_level, shown.top_level)
    wanted_offers = set(expected.wide_offers)
    for name in comparable:
        wanted_offers.update(expected.offers_of.get(name, ()))
        if not compare.is_same_resource(expected.visible[name], shown.resources[name]):
            outdated.append(f"resource {name}")
    copies = {compare.offer_digest(offer, expected.stored) for offer in shown.offers}
    return outdated + [f"offer {name}" for name in wanted_offers if expected.offers[name] not in copies]


def _where(check: Check) -> str:
    return f" in {check.rows.view.network}" if check.rows.view.network else ""


def _examples(names: Collection[str]) -> str:
    listed = ", ".join(printable(name, 100) for name in sorted(names)[:_EXAMPLES])
    return f"{listed} and more" if len(names) > _EXAMPLES else listed
