"""The results of an audit, and the rules that decide on a repair."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.limits import MAX_REPAIRS
from crawlerd.catalog.push.delivery import Delivery, State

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
    age: float
    """Seconds since `acked_at`."""
    size: int
    has_wide_offers: bool
    repairs: int
    """How many repairs in a row this revision has had."""
    last_result: AuditResult | None
    """The result of the last audit, or None if there has been none since `acked_at`."""

    @property
    def is_settled(self) -> bool:
        return self.acked_at is not None and self.delivery.state in (State.DELIVERED, State.EMPTY)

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
    def needs_journal_row(self) -> bool:
        return self.finding.result != self.subject.last_result or self.remedy is Remedy.REPAIR


def decide(subject: Subject, finding: Finding, *, may_repair: bool) -> AuditDecision:
    if not finding.result.is_damage:
        return AuditDecision(subject, finding, Remedy.NONE)
    if not subject.may_be_repaired:
        return AuditDecision(subject, finding, Remedy.GIVE_UP)
    return AuditDecision(subject, finding, Remedy.REPAIR if may_repair else Remedy.NONE)


def too_early(subject: Subject, finding: Finding, after_seconds: float) -> Finding | None:
    """Returns "cannot be checked" if a push that Discovery has not yet applied could explain the finding."""
    if not subject.is_settled:
        return Finding(AuditResult.UNCHECKED, "a push is queued or under way")
    if finding.result.is_damage and subject.age < after_seconds:
        return Finding(
            AuditResult.UNCHECKED,
            f"the push of {subject.age:.0f} s ago may still be in Discovery's queue (auditAfterSeconds is"
            f" {after_seconds:g}); so far {finding.detail}",
        )
    return None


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
