"""The stored state that a poll starts from, and the poll's result."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.poll.triage import ListedEntry
from crawlerd.text import format_time


class Validators(NamedTuple):
    etag: str | None = None
    last_modified: str | None = None


class StoredIndex(NamedTuple):
    id: str
    url: str
    static: bool
    node_id: str | None
    validators: Validators
    key_statuses_seen: dict[str, KeyStatus]
    """The publisher's keys as the last poll of this index saw them."""
    listers: list[str]
    """The subscribers whose registry records list this index."""
    key_statuses: dict[str, KeyStatus]
    """The publisher's keys as they are stored now."""
    validators_epoch: int
    """How often the validators have been cleared. A poll stores its validators only if this has not changed."""
    seconds_since_download: float
    stale: bool
    """The index has been unreadable for so long that its catalogs are to be hidden."""
    retried: bool
    """The operator asked for a retry, so this poll trusts no cached key."""
    was_polled: bool = False
    seconds_since_keys_wanted: float = 0.0
    delisted_since: datetime | None = None
    """Set while no network lists the index for its publisher, and a catalog of it is still on sale."""

    def is_allowed_for(self, node_id: str) -> bool:
        return self.static or node_id in self.listers

    def is_read_for(self, node_id: str) -> bool:
        """A publisher that the registry has dropped can still correct, pause or retire what is on sale."""
        return self.is_allowed_for(node_id) or (node_id == self.node_id and self.delisted_since is not None)

    @property
    def is_delisted(self) -> bool:
        """Whether the registry no longer lists this index for the publisher whose catalogs it held."""
        return self.node_id is not None and not self.is_allowed_for(self.node_id)

    def has_newly_revoked_key(self, key_statuses: dict[str, KeyStatus]) -> bool:
        seen_revoked = {key_id for key_id, seen in self.key_statuses_seen.items() if seen.revoked}
        return any(status.revoked and key_id not in seen_revoked for key_id, status in key_statuses.items())

    def has_changed_keys(self, key_statuses: dict[str, KeyStatus]) -> bool:
        """Whether a key's status differs from what the last poll saw. A new key counts only if it is revoked."""
        for key_id, status in key_statuses.items():
            seen = self.key_statuses_seen.get(key_id)
            if seen is None and status.revoked:
                return True
            if seen is not None and seen._replace(public_key=status.public_key) != status:
                return True
        return False


class Keys(NamedTuple):
    """What the registry says now of the keys that stored entries depend on."""

    key_statuses: dict[str, KeyStatus]
    outage: Fault | None = None


@dataclass(frozen=True)
class NotFetched:
    """Nobody lists the index, so it was not fetched."""


@dataclass(frozen=True)
class Unchanged:
    """The host answered 304."""


@dataclass(frozen=True)
class Unreadable:
    fault: Fault


@dataclass(frozen=True)
class Read:
    node_id: str
    entries: list[ListedEntry]
    validators: Validators
    key_statuses: dict[str, KeyStatus]
    entry_fault: Fault | None
    """What is wrong with the first entry that has no usable id."""
    warnings: list[Fault]

    @property
    def transient_fault(self) -> Fault | None:
        """The first temporary fault, such as a registry outage, that kept an entry from being verified."""
        for each in self.entries:
            if each.fault and each.fault.transient:
                return each.fault
        return None


FetchOutcome = NotFetched | Unchanged | Unreadable | Read


def validators_to_send(index: StoredIndex, keys: Keys, refetch_seconds: float) -> Validators:
    # The publisher may have signed its entries with a new key, so read them before any catalog is hidden.
    if index.has_changed_keys(keys.key_statuses):
        return Validators()
    # A host may keep a validator across an edit, so the whole index is downloaded from time to time.
    if index.seconds_since_download >= refetch_seconds:
        return Validators()
    return index.validators


@dataclass
class Poll:
    """The result of one poll."""

    index: StoredIndex
    keys: Keys
    sent: Validators
    found: FetchOutcome
    hide_missing_after: float = 0.0
    triggered_ago: float | None = None

    @property
    def read(self) -> Read | None:
        return self.found if isinstance(self.found, Read) else None

    @property
    def reached_index(self) -> bool:
        return isinstance(self.found, Read | Unchanged)

    @property
    def node_id(self) -> str | None:
        return self.read.node_id if self.read else self.index.node_id

    @property
    def key_statuses(self) -> dict[str, KeyStatus]:
        return self.read.key_statuses if self.read else self.keys.key_statuses

    @property
    def fault(self) -> Fault | None:
        if isinstance(self.found, Unreadable):
            return self.found.fault
        return (self.read and self.read.transient_fault) or self.keys.outage or self._delisting

    @property
    def _delisting(self) -> Fault | None:
        since = self.index.delisted_since
        if since is None or self.node_id != self.index.node_id:
            return None
        fate = "stay on sale, since hideMissingAfterSeconds is 0"
        if self.hide_missing_after:
            due = format_time(since + timedelta(seconds=self.hide_missing_after))
            fate = f"go off sale at {due}, unless the brake holds them"
        return Fault(
            "delisted", f"no network that this crawler serves lists the index, so its catalogs {fate}"
        )

    @property
    def validators(self) -> Validators:
        """The validators to store. After a temporary fault there are none, or a 304 would prevent the retry."""
        if self.read is None:
            return self.sent
        return Validators() if self.read.transient_fault else self.read.validators

    @property
    def entries(self) -> list[ListedEntry] | None:
        """The entries that the index lists, or None if the poll did not find out."""
        if self.read:
            return self.read.entries
        return [] if self.index.is_delisted else None

    @property
    def ends_staleness(self) -> bool:
        return self.index.stale and self.reached_index
