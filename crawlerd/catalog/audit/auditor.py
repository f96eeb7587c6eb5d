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
        self, db: Queryable, search: SearchClient, take_turn: Callable[[], None] = lambda: None
    ) -> None:
        """`take_turn` is called before each request, and may wait."""
        self._take_turn = take_turn
        self._db = db
        self._search = search

    def inspect(self, subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Finding]]:
        """Yields damage as soon as it is certain, and the other findings at the end."""
        by_id = {each.id: each for each in subjects}
        checklists = {each.id: self._checklist(each) for each in subjects}
        for discovery_id, finding in self._carry_out(checklists):
            yield by_id[discovery_id], finding

    def glance(self, subjects: Sequence[Subject]) -> list[Finding]:
        """Makes only the first check of each subject, which is enough for a sample."""
        checklists = {}
        for subject in subjects:
            checklist = self._checklist(subject)
            checklists[subject.id] = Checklist(checklist.checks[:1], checklist.if_all_pass)
        return [finding for _, finding in self._carry_out(checklists)]

    def _checklist(self, subject: Subject) -> Checklist:
        acked = subject.delivery.acked
        if not subject.is_at_rest or not harm.is_storable(subject.id):
            return _unseen("Discovery cannot be asked about it")
        if acked is None:
            return expectation.checklist_wiped(subject.id)
        if acked.presentation.is_active is False:
            return expectation.checklist_off_sale(subject.id)
        catalog = self._content(subject, acked.presentation)
        if catalog is None:
            return _unseen("crawlerd has no copy of what was pushed")
        if acked.presentation.is_active is None and catalog.get("isActive") is False:
            return expectation.checklist_off_sale(subject.id)
        expected = expectation.expect(catalog, has_wide_offers=subject.has_wide_offers)
        visible_to, networks = acked.presentation.visible_to, scope(self._db)
        return expectation.checklist_on_sale(subject.id, expected, visible_to, networks, datetime.now(UTC))

    def _content(self, subject: Subject, shown: Presentation) -> Json | None:
        if subject.revision is None:
            return None
        revision = revisions.load(self._db, subject.delivery.catalog, subject.revision)
        if revision is None:
            return None
        try:
            signed = revisions.content(self._db, Blobs(self._db), revision)
            return harm.check(signed, subject.id, keeps_own_flag=shown.is_active is None)
        except (MissingBlob, Fault):
            return None

    def _carry_out(self, checklists: dict[str, Checklist]) -> Iterator[tuple[str, Finding]]:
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
            # One row can spoil a search, so its neighbours in the request are asked about without it.
            self._request([NO_ROWS])
            if len(checks) == 1:
                yield checks[0], Finding(AuditResult.UNSEEN, f"{failure}, for this catalog alone")
                return
            half = len(checks) // 2
            yield from self._ask(checks[:half])
            yield from self._ask(checks[half:])

    def _ask_together(self, checks: list[Check]) -> Iterator[tuple[Check, Finding]]:
        reply = self._request([each.rows for each in checks])
        passed, has_surplus = [], False
        for check in checks:
            shown = reply.get(check.rows.catalog_id, FoundContent())
            suspicion = expectation.judge(check, shown)
            if suspicion is None:
                passed.append(check)
                continue
            if len(shown.resources) > check.weight:
                has_surplus = True
            if finding := self._look_again(check, shown, suspicion):
                yield check, finding
        if has_surplus:
            # Those rows may have filled the cap, and hidden others' rows that should not be there either.
            yield from self._ask(passed)

    def _look_again(self, check: Check, shown: FoundContent, suspicion: Finding) -> Finding | None:
        if suspicion.result is not AuditResult.SHORT:
            shown = self._shown(check.rows)
        shown = self._seek_absent(check, shown)
        finding = expectation.judge(check, shown)
        if finding and finding.result is AuditResult.SHORT and not shown.resources and self._is_lost(check):
            return expectation.lost(check)
        return finding

    def _seek_absent(self, check: Check, shown: FoundContent) -> FoundContent:
        """Asks for absent resources by name while any turn up, since a reply may be cut off without a sign."""
        # Another catalog may have put an offer on a resource that has none of its own.
        has_offer = check.rows.has_offer or None
        for view in expectation.views_to_seek_in(check):
            while absent := expectation.absent(check, shown):
                more = self._shown(Rows(check.rows.catalog_id, view, has_offer, ids=absent))
                if more.resources.keys().isdisjoint(absent):
                    break
                shown = shown.joined(more)
        return shown

    def _is_lost(self, check: Check) -> bool:
        """Whether nothing is left of a catalog that lacks all the resources of one check."""
        if check.expected and len(check.required) == len(check.expected.visible):
            return True
        return not self._shown(Rows(check.rows.catalog_id, check.rows.view, None)).resources

    def _shown(self, rows: Rows) -> FoundContent:
        return self._request([rows]).get(rows.catalog_id, FoundContent())

    def _request(self, wanted: Sequence[Rows]) -> dict[str, FoundContent]:
        self._take_turn()
        return self._search.ask(wanted)


def _unseen(why: str) -> Checklist:
    return Checklist([], Finding(AuditResult.UNSEEN, why))
