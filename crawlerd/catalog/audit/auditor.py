"""Compares what Discovery shows with what it acknowledged. The command and the daemon's job both run this."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from crawlerd.blobs import MissingBlob
from crawlerd.catalog.audit import contents, expectation, findings, text_sample
from crawlerd.catalog.audit.expectation import Check, Checklist, Expected
from crawlerd.catalog.audit.findings import AuditResult, Finding, Subject
from crawlerd.catalog.audit.readback import NO_ROWS, FoundContent, Rows
from crawlerd.catalog.audit.search import SearchClient, SearchFailed
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.schema import Schema
from crawlerd.catalog.poll.networks import scope
from crawlerd.catalog.push import harm
from crawlerd.catalog.push.bad_items import without_bad_items
from crawlerd.catalog.push.delivery import State
from crawlerd.catalog.schema_file import load_schema
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.sql import Queryable


class _Audit:
    """One delivery's audit: what Discovery may hold of it, and the checks to make."""

    def __init__(self, db: Queryable, subject: Subject, since: datetime, schema: Schema) -> None:
        self._schema = schema
        self.subject = subject
        self.expected: Expected | None = None
        self.newest: Json = {}
        self.recent = contents.recent(db, subject, since)
        self._db = db
        self._since = since
        self.checklist = self._checklist()

    def catch_up(self) -> None:
        """Allows for the pushes that were made while the audit ran."""
        before, self.recent = self.recent, contents.recent(self._db, self.subject, self._since)
        if self.expected and self.recent.revisions != before.revisions:
            self.expected = self._expect() or self.expected

    def _checklist(self) -> Checklist:
        subject, acked = self.subject, self.subject.delivery.acked
        if subject.acked_at is None or subject.delivery.state is State.IN_DOUBT:
            return Checklist(
                [], Finding(AuditResult.UNCHECKED, "a push is queued or under way", is_too_early=True)
            )
        if not harm.is_storable(subject.id):
            return _unchecked("Discovery cannot store its id")
        if acked is None:
            return expectation.checklist_wiped(subject.id)
        if acked.presentation.is_active is False:
            return expectation.checklist_off_sale(subject.id)
        self.expected = self._expect() if subject.revision else None
        if self.expected is None:
            return _unchecked("crawlerd has no copy of what was pushed")
        if acked.presentation.is_active is None:
            flags = {each.get("isActive") is False for each in self.expected.top_levels}
            if len(flags) > 1:
                return _unchecked("it has just been paused or resumed")
            if flags == {True}:
                self.expected = None
                return expectation.checklist_off_sale(subject.id)
        visible_to, networks = acked.presentation.visible_to, scope(self._db)
        return expectation.checklist_on_sale(
            subject.id, self.expected, visible_to, networks, datetime.now(UTC)
        )

    def _expect(self) -> Expected | None:
        subject, presentation = self.subject, self.subject.delivery.presentation
        keeps_own_flag = presentation is not None and presentation.is_active is None

        def as_pushed() -> Iterator[Json]:
            for signed in contents.of_revisions(self._db, subject.delivery.catalog, self.recent.revisions):
                checked = harm.check(signed, subject.id, keeps_own_flag=keeps_own_flag)
                violations = self._schema.violations(checked) if subject.lacks_invalid else ()
                self.newest = without_bad_items(checked, violations).catalog
                yield self.newest

        try:
            return expectation.expect(as_pushed(), has_wide_offers=subject.has_wide_offers)
        except (MissingBlob, Fault):
            return None

    def text_samples(self) -> Iterator[text_sample.Sample | None]:
        if self.expected and self.expected.required:
            yield text_sample.pushed(self.subject.id, self.expected, self.newest)
            with suppress(MissingBlob):
                if earlier := contents.before_last_removal(
                    self._db, self.subject, min(self.recent.revisions)
                ):
                    yield text_sample.removed(self.subject.id, self.expected, self.newest, earlier)

    def conclude(self, finding: Finding) -> Finding:
        finding = finding._replace(is_of_one_revision=len(self.recent.revisions) <= 1)
        return findings.unless_explained(finding, self.recent.doubt, has_parts=self.recent.has_parts)


class Auditor:
    """Asks Discovery's search about deliveries. Its methods raise SearchFailed if every search fails."""

    def __init__(
        self,
        db: Queryable,
        search: SearchClient,
        settings: Settings,
        before_request: Callable[[], None] = lambda: None,
    ) -> None:
        """`before_request` may wait, to limit the rate."""
        self._schema = load_schema(settings.catalog_schema)
        self._before_request = before_request
        self._db = db
        self._search = search
        self._queue_time = timedelta(seconds=settings.audit_after_seconds)
        self._audits: dict[str, _Audit] = {}

    def inspect(self, subjects: Sequence[Subject], text_samples: int) -> Iterator[tuple[Subject, Finding]]:
        """Yields each delivery with its finding. Text search is tried for `text_samples`, or all after a miss."""
        audits = self._begin(subjects)
        results = {}
        for name, finding in self._run_checks({name: each.checklist for name, each in audits.items()}):
            if finding.result.is_damage:  # It is yielded at once, so that a mass loss is noticed early.
                yield audits[name].subject, audits[name].conclude(finding)
            else:
                results[name] = finding
        for name in random.sample(list(results), len(results)):
            audit, finding = audits[name], results[name]
            if (
                finding.result is AuditResult.EQUAL
                and audit.expected
                and (text_samples > 0 or audit.subject.is_damaged)
            ):
                missed = self._check_text(audit)
                text_samples = len(audits) if missed else text_samples - 1
                results[name] = missed or finding
        for name, finding in results.items():
            yield audits[name].subject, audits[name].conclude(finding)

    def inspect_sample(self, subjects: Sequence[Subject]) -> list[Finding]:
        """Makes only the first check of each delivery, which is enough for a sample."""
        sampler = copy(self)  # `inspect` may be under way.
        audits = sampler._begin(subjects)
        first = {
            name: replace(each.checklist, checks=each.checklist.checks[:1]) for name, each in audits.items()
        }
        return [audits[name].conclude(finding) for name, finding in sampler._run_checks(first)]

    def _begin(self, subjects: Sequence[Subject]) -> dict[str, _Audit]:
        since = queue.now(self._db) - self._queue_time
        self._audits = {each.id: _Audit(self._db, each, since, self._schema) for each in subjects}
        return self._audits

    def _check_text(self, audit: _Audit) -> Finding | None:
        name, view = audit.subject.id, audit.checklist.checks[0].rows.view

        def look(sample: text_sample.Sample) -> Finding | None:
            self._before_request()
            return text_sample.judge(name, sample, self._search.ask_text(sample.name, view))

        with suppress(SearchFailed):  # A deployment may have no text search.
            for sample in filter(None, audit.text_samples()):
                if look(sample) and (finding := look(sample)):
                    audit.catch_up()
                    if sample in audit.text_samples():
                        return finding
        return None

    def _run_checks(self, checklists: dict[str, Checklist]) -> Iterator[tuple[str, Finding]]:
        undamaged = {name: checklist.if_all_pass for name, checklist in checklists.items()}
        checks = [check for checklist in checklists.values() for check in checklist.checks]
        for request in expectation.requests(checks):
            for check, finding in self._ask([each for each in request if each.rows.catalog_id in undamaged]):
                name = check.rows.catalog_id
                if not finding.result.is_damage:
                    undamaged[name] = finding
                elif undamaged.pop(name, None):
                    yield name, finding
        yield from undamaged.items()

    def _judge(self, check: Check, shown: FoundContent) -> Finding | None:
        """Judges a reply by what is known now, since the seller may have edited while it was on its way."""
        audit = self._audits[check.rows.catalog_id]
        if not expectation.judge(check, shown) and not expectation.extra_offers(check, shown):
            return None
        audit.catch_up()
        if check.expected and audit.expected:
            required = [name for name in check.required if name in audit.expected.required]
            check = check._replace(expected=audit.expected, required=required)
        if finding := expectation.judge(check, shown):
            return finding
        if check.expected and (extra := expectation.extra_offers(check, shown)):
            with suppress(MissingBlob):
                if ended := contents.ended_offers(self._db, audit.subject, check.expected.top_level, extra):
                    return expectation.ended(ended)
        return None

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
            first_finding = self._judge(check, shown)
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
        finding = self._judge(check, shown)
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
        if check.expected and len(check.required) == len(check.expected.required):
            return True
        return not self._search_for(Rows(check.rows.catalog_id, check.rows.view, None)).resources

    def _search_for(self, rows: Rows) -> FoundContent:
        return self._request([rows]).get(rows.catalog_id, FoundContent())

    def _request(self, wanted: Sequence[Rows]) -> dict[str, FoundContent]:
        self._before_request()
        return self._search.ask(wanted)


def _unchecked(why: str) -> Checklist:
    return Checklist([], Finding(AuditResult.UNCHECKED, why))
