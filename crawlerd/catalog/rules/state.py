"""What a sync starts from, and what it leaves behind."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.keys import PublicKey, Standing
from crawlerd.catalog.rules.messages import Envelope, Message, Presentation
from crawlerd.catalog.rules.wire import Entry

Shown = Literal["new", "live", "paused", "hidden", "withdrawn", "retired"]
STATES: tuple[Shown, ...] = get_args(Shown)


def imported_revision(entry_version: int, content_version: int) -> str:
    """Names what the Go crawler pushed, in place of a copy's revision."""
    return f"onix-{entry_version}-{content_version}"


class Copy(NamedTuple):
    """About a verified copy of a catalog's content."""

    revision: str
    version: int
    entry: str
    """The entry that it was made under."""
    key_ids: list[str]
    inner_id: str
    size: int


class NewCopy(NamedTuple):
    """A copy that was just verified and is not yet stored."""

    copy: Copy
    text: bytes
    keys: dict[str, PublicKey]


class Resolved(NamedTuple):
    new: NewCopy
    content: Json
    previous: Json | None
    """The stored content, if this was folded from it."""


class Claim(NamedTuple):
    id: str
    catalog: str
    node_id: str
    held: bool
    envelope: Envelope | None = None
    types: frozenset[str] = frozenset()
    presentation: Presentation | None = None
    """Set while Discovery may hold something under this id."""
    revision: str | None = None
    pushing: bool = False
    confirm_at: datetime | None = None
    confirm_due: bool = False


@dataclass(frozen=True)
class CatalogState:
    id: str
    node_id: str
    catalog_id: str
    entry: Entry
    entry_text: str
    entry_hash: str
    key_id: str
    tombstone: bool
    entry_synced: bool
    shown: Shown
    has_error: bool
    refusal_code: str | None
    listed: bool
    lapsed: bool
    block_reason: str | None
    evicted: bool
    """The operator has taken its id away."""
    networks: list[str]
    """The configured ones."""
    unlisted_in: list[str]
    awaits_listing: bool
    standings: dict[str, Standing]
    copy: Copy | None
    claims: dict[str, Claim]
    rivals: dict[str, Claim]
    """Another catalog's claim on this entry's id, if there is one."""

    @property
    def is_imported(self) -> bool:
        """Its entry only stands in for the Go crawler's cursor; no index has shown a verified one yet."""
        return not self.key_id

    @property
    def revoked_keys(self) -> set[str]:
        return {key_id for key_id, standing in self.standings.items() if standing.revoked}


@dataclass
class Step:
    """What one sync does under one id: it pushes, wipes, or (with no messages) only keeps the name."""

    id: str
    messages: list[Message]
    keeps_claim: bool
    before: Claim | None
    presentation: Presentation | None = None
    envelope: Envelope | None = None
    types: frozenset[str] = frozenset()
    revision: str | None = None
    progress: Literal["unsent", "failed", "unknown", "done"] = "unsent"


@dataclass
class Sync:
    """The result of one sync."""

    state: CatalogState
    shown: Shown
    steps: list[Step] = field(default_factory=list)
    fault: Fault | None = None
    warnings: list[Fault] = field(default_factory=list)
    applied: bool = False
    """Discovery now reflects the newest entry, so the cursor moves."""
    retires: bool = False
    copy_stands: bool = False
    """The newest entry needed no new file, so the next one is compared with it."""

    @property
    def outcome(self) -> str:
        if self.fault:
            return "skipped" if self.fault.severity == "skipped" else "failed"
        sent = [step for step in self.steps if step.messages and step.progress == "done"]
        return "pushed" if any(step.presentation for step in sent) else "wiped" if sent else "unchanged"
