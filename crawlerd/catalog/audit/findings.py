"""The results of an audit, and the rules that decide on a repair."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.limits import MAX_REPAIRS
from crawlerd.catalog.push.delivery import Delivery

SAMPLE_SIZE = 8
_FEWEST_DAMAGED_SAMPLES = 3
_SUBJECTS_PER_BATCH = 50
_BYTES_PER_BATCH = 1_000_000


class AuditResult(StrEnum):
    EQUAL = "equal"
    UNCHECKED = "unseen"
    """No search can tell whether Discovery holds what it acknowledged."""
    LOST = "lost"
    STALE = "stale"
    SHORT = "short"
    STRAY = "stray"
    ON_SALE = "on_sale"

    @property
    def is_damage(self) -> bool:
        return self not in (AuditResult.EQUAL, AuditResult.UNCHECKED)

    @property
    def label(self) -> str:
        return _LABELS.get(self, self.value)


_LABELS = {
    AuditResult.UNCHECKED: "cannot be checked",
    AuditResult.SHORT: "short of a resource",
    AuditResult.STRAY: "has a stray resource",
    AuditResult.ON_SALE: "on sale though retired or hidden",
}


class Finding(NamedTuple):
    result: AuditResult
    detail: str
    is_of_one_revision: bool = True
    """False if Discovery was allowed to hold any of several revisions."""
    is_too_early: bool = False
    """A push that Discovery has yet to apply could explain what was seen, so this says nothing."""

    def __str__(self) -> str:
        return f"{self.result.label}: {self.detail}" if self.detail else self.result.label


class Subject(NamedTuple):
    """A delivery to the current target, with what an audit needs to know about it."""

    id: str
    target: int
    node_id: str
    catalog_id: str
    delivery: Delivery
    acked_at: datetime | None
    first_acked_at: datetime | None
    size: int
    has_wide_offers: bool
    repairs: int
    """How many repairs in a row this revision has had for the same finding."""
    last_finding: Finding | None
    was_stored: bool = False
    """An audit has found this revision equal."""
    others_were_lost: bool = False
    """Since its last audit, Discovery has lost a revision of another catalog that it had stored."""
    lacks_invalid: bool = False
    """Its last push left out the items that break the schema."""

    @property
    def is_damaged(self) -> bool:
        return self.last_finding is not None and self.last_finding.result.is_damage

    @property
    def may_be_repaired(self) -> bool:
        return self.repairs < MAX_REPAIRS

    @property
    def revision(self) -> int | None:
        return self.delivery.acked.revision if self.delivery.acked else None


class Remedy(Enum):
    NONE = auto()
    REPAIR = auto()
    GIVE_UP = auto()


class AuditDecision(NamedTuple):
    subject: Subject
    finding: Finding
    remedy: Remedy

    @property
    def repairs(self) -> int:
        if not self.finding.result.is_damage:
            return 0
        if self.remedy is Remedy.REPAIR:
            return self.subject.repairs + 1
        return self.subject.repairs

    @property
    def fault(self) -> Fault | None:
        if self.remedy is Remedy.GIVE_UP:
            message = f"Discovery acknowledged {MAX_REPAIRS} more pushes, and still differs ({self.finding})"
            return Fault("not_stored", message)
        if self.finding.result.is_damage:
            return Fault("discovery_differs", f"Discovery differs from what it acknowledged ({self.finding})")
        return None

    @property
    def shows_validation(self) -> bool:
        """True if a repair without the invalid items was stored, after one with them was not."""
        return (
            self.subject.lacks_invalid
            and self.subject.repairs > 1
            and self.finding.result is AuditResult.EQUAL
        )

    @property
    def needs_journal_row(self) -> bool:
        before = self.subject.last_finding
        return before is None or self.finding.result != before.result or self.remedy is Remedy.REPAIR


def decide(subject: Subject, finding: Finding, *, may_repair: bool) -> AuditDecision:
    if not finding.result.is_damage:
        return AuditDecision(subject, finding, Remedy.NONE)
    before = subject.last_finding
    if subject.others_were_lost or before is None or before[:2] != finding[:2]:
        subject = subject._replace(repairs=0)  # The last repair changed something, or may have been undone.
    if not subject.may_be_repaired:
        return AuditDecision(subject, finding, Remedy.GIVE_UP)
    return AuditDecision(subject, finding, Remedy.REPAIR if may_repair else Remedy.NONE)


def unless_explained(finding: Finding, doubt: str | None, *, has_parts: bool) -> Finding:
    """Turns damage into "cannot be checked" if a push that Discovery has not applied yet could explain it."""
    if has_parts and finding.result is not AuditResult.LOST:
        doubt = doubt or "a push in several parts may still be in Discovery's queue"
    if not doubt or not finding.result.is_damage:
        return finding
    return Finding(AuditResult.UNCHECKED, f"{doubt}; so far {finding.detail}", is_too_early=True)


def is_mass_loss(samples: Sequence[Finding]) -> bool:
    """True if at least 3 samples are damaged, and no more samples are equal than damaged."""
    damaged = sum(1 for each in samples if each.result.is_damage)
    equal = sum(1 for each in samples if each.result is AuditResult.EQUAL)
    return damaged >= max(_FEWEST_DAMAGED_SAMPLES, equal)


def batches(subjects: Sequence[Subject]) -> Iterator[list[Subject]]:
    """Groups up to 50 catalogs or 1 MB, so that they share requests while memory stays bounded."""
    batch: list[Subject] = []
    for subject in subjects:
        size = sum(each.size for each in batch) + subject.size
        if batch and (len(batch) == _SUBJECTS_PER_BATCH or size > _BYTES_PER_BATCH):
            yield batch
            batch = []
        batch.append(subject)
    if batch:
        yield batch
