"""Compares what Discovery shows with what it acknowledged. The command and the daemon's job both run this."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from crawlerd.blobs import Blobs, MissingBlob
from crawlerd.catalog.archive import revisions
from crawlerd.catalog.audit import expectation
from crawlerd.catalog.audit.expectation import Check, Checklist
from crawlerd.catalog.audit.findings import AuditResult, Finding, Subject
from crawlerd.catalog.audit.readback import NO_ROWS, FoundContent, Rows
from crawlerd.catalog.audit.search import SearchClient, SearchFailed
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.poll.networks import scope
from crawlerd.catalog.push import harm
from crawlerd.catalog.push.messages import Presentation
from crawlerd.db.sql import Queryable


class Auditor:
    """Asks Discovery's search about deliveries. Its methods raise SearchFailed if every search fails."""

    def __init__(
        self, db: Queryable, search: SearchClient, before_request: Callable[[], None] = lambda: None
    ) -> None:
        """`before_request` is called before each search, and may wait to limit the rate."""
        self._before_request = before_request
        self._db = db
        self._search = search

    def inspect(self, subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Finding]]:
        """Yields each delivery with its finding: damaged ones as soon as that is certain, the others at the end."""
        by_id = {each.id: each for each in subjects}
        checklists = {each.id: self._checklist(each) for each in subjects}
        for discovery_id, finding in self._run_checks(checklists):
            yield by_id[discovery_id], finding

    def inspect_sample(self, subjects: Sequence[Subject]) -> list[Finding]:
        """Makes only the first check of each delivery, which is enough for a sample."""
        checklists = {}
        for subject in subjects:
            checklist = self._checklist(subject)
            checklists[subject.id] = Checklist(checklist.checks[:1], checklist.if_all_pass)
        return [finding for _, finding in self._run_checks(checklists)]

    def _checklist(self, subject: Subject) -> Checklist:
        acked = subject.delivery.acked
        if not subject.is_settled or not harm.is_storable(subject.id):
            return _unchecked("a push is under way, or Discovery cannot store its id")
        if acked is None:
            return expectation.checklist_wiped(subject.id)
        if acked.presentation.is_active is False:
            return expectation.checklist_off_sale(subject.id)
        catalog = self._content(subject, acked.presentation)
        if catalog is None:
            return _unchecked("crawlerd has no copy of what was pushed")
        if acked.presentation.is_active is None and catalog.get("isActive") is False:
            return expectation.checklist_off_sale(subject.id)
        expected = expectation.expect(catalog, has_wide_offers=subject.has_wide_offers)
        visible_to, networks = acked.presentation.visible_to, scope(self._db)
        return expectation.checklist_on_sale(subject.id, expected, visible_to, networks, datetime.now(UTC))

    def _content(self, subject: Subject, presentation: Presentation) -> Json | None:
        if subject.revision is None:
            return None
        revision = revisions.load(self._db, subject.delivery.catalog, subject.revision)
        if revision is None:
            return None
        try:
            signed = revisions.content(self._db, Blobs(self._db), revision)
            return harm.check(signed, subject.id, keeps_own_flag=presentation.is_active is None)
        except (MissingBlob, Fault):
            return None

    def _run_checks(self, checklists: dict[str, Checklist]) -> Iterator[tuple[str, Finding]]:
        undamaged = {name: checklist.if_all_pass for name, checklist in checklists.items()}
        for request in expectation.requests(
            [check for checklist in checklists.values() for check in checklist.checks]
        ):
            for check, finding in self._ask([each for each in request if each.rows.catalog_id in undamaged]):
                name = check.rows.catalog_id
                if not finding.result.is_damage:
                    undamaged[name] = finding
                elif undamaged.pop(name, None):
                    yield name, finding
        yield from undamaged.items()

    def _ask(self, checks: list[Check]) -> Iterator[tuple[Check, Finding]]:
        """Yields the checks that do not pass."""
        if not checks:
            return
        try:
            yield from self._ask_together(checks)
        except SearchFailed as failure:
            # One bad row can make a search fail. If an empty search works, halve the checks to isolate that row.
            self._request([NO_ROWS])
            if len(checks) == 1:
                yield checks[0], Finding(AuditResult.UNCHECKED, f"{failure}, for this catalog alone")
                return
            half = len(checks) // 2
            yield from self._ask(checks[:half])
            yield from self._ask(checks[half:])

    def _ask_together(self, checks: list[Check]) -> Iterator[tuple[Check, Finding]]:
        reply = self._request([each.rows for each in checks])
        passed, has_surplus = [], False
        for check in checks:
            shown = reply.get(check.rows.catalog_id, FoundContent())
            first_finding = expectation.judge(check, shown)
            if first_finding is None:
                passed.append(check)
                continue
            if len(shown.resources) > check.weight:
                has_surplus = True
            if finding := self._recheck(check, shown, first_finding):
                yield check, finding
        if has_surplus:
            # Unexpected rows may have filled Discovery's limit of 100, and hidden other catalogs' unexpected rows.
            yield from self._ask(passed)

    def _recheck(self, check: Check, shown: FoundContent, first_finding: Finding) -> Finding | None:
        if first_finding.result is not AuditResult.SHORT:
            shown = self._search_for(check.rows)
        shown = self._seek_absent(check, shown)
        finding = expectation.judge(check, shown)
        if (
            finding
            and finding.result is AuditResult.SHORT
            and not shown.resources
            and self._is_wholly_lost(check)
        ):
            return expectation.lost(check)
        return finding

    def _seek_absent(self, check: Check, shown: FoundContent) -> FoundContent:
        """Asks for missing resources by id until no more are found, since Discovery truncates replies silently."""
        # Another catalog may have put an offer on a resource that has none of its own.
        has_offer = check.rows.has_offer or None
        for view in expectation.views_to_seek_in(check):
            while absent := expectation.absent(check, shown):
                more = self._search_for(Rows(check.rows.catalog_id, view, has_offer, ids=absent))
                if more.resources.keys().isdisjoint(absent):
                    break
                shown = shown.joined(more)
        return shown

    def _is_wholly_lost(self, check: Check) -> bool:
        """Whether the whole catalog is gone, given that none of this check's resources was found."""
        if check.expected and len(check.required) == len(check.expected.visible):
            return True
        return not self._search_for(Rows(check.rows.catalog_id, check.rows.view, None)).resources

    def _search_for(self, rows: Rows) -> FoundContent:
        return self._request([rows]).get(rows.catalog_id, FoundContent())

    def _request(self, wanted: Sequence[Rows]) -> dict[str, FoundContent]:
        self._before_request()
        return self._search.ask(wanted)


def _unchecked(why: str) -> Checklist:
    return Checklist([], Finding(AuditResult.UNCHECKED, why))
