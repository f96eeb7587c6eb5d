"""What a sync knows of its catalog when it starts."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.push.delivery import (
    IN_DISCOVERY,
    CatalogState,
    Delivery,
    Method,
    Push,
    PushContent,
    at_rest,
    take_over,
)
from crawlerd.catalog.push.messages import Message


class Imported(NamedTuple):
    """The Go crawler's cursor, for a catalog of which no index has shown a verified entry yet."""

    entry_version: int


class Claim(NamedTuple):
    """The right to use an id, with what the current target holds under that id."""

    id: str
    catalog: str
    node_id: str
    held: bool
    delivery: Delivery | None = None
    since_sent: float = math.inf
    """The seconds since the last request under the id."""
    full_wait: float = 0.0
    """The seconds until the next FULL may begin."""


class Block(NamedTuple):
    reason: str
    wipes: bool = False
    """The operator has taken the catalog's id away."""


TakedownState = Literal["allowed", "waiting", "approved"]


class Takedown(NamedTuple):
    """The brake's decision on a hiding or a wipe that no publisher signed and no operator ordered."""

    state: TakedownState
    cause: str


class Target(NamedTuple):
    id: int
    hash: str | None
    paused_for: float = 0.0
    """The seconds that remain of a Retry-After."""
    refused_bytes: int | None = None
    """The size of the smallest request that got a 413."""
    may_hold_unknown: bool = False
    """crawlerd's database was restored, so the target may hold catalogs that were pushed after the backup."""
    validates: bool = False
    """An audit has shown that the target discards a catalog that breaks the schema."""


class Facts(NamedTuple):
    id: str
    node_id: str
    catalog_id: str
    source: SignedEntry | Imported
    tombstone: bool
    entry_synced: bool
    shown: CatalogState
    has_error: bool
    refusal_code: str | None
    listed: bool
    lapsed: bool
    """No index has listed the catalog for longer than hideMissingAfterSeconds."""
    block: Block | None
    restored: Literal["unread", "read"] | None
    """After a restore from a backup: whether an index has shown the entry again."""
    networks: list[str]
    """The networks that crawlerd is configured to serve."""
    unlisted_in: list[str]
    awaits_listing: bool
    told_networks: tuple[str, ...] | None
    """The networks named in the last push of the catalog. None if no target holds the catalog."""
    key_statuses: dict[str, KeyStatus]
    newest: Revision | None
    acknowledged: Revision | None
    """The last revision that any target acknowledged."""
    is_itemised: bool
    """Whether the newest revision's content is also stored item by item."""
    target: Target
    claims: dict[str, Claim]
    rivals: dict[str, Claim]
    """Other catalogs' claims on the ids that this one wants."""
    member_of: Sequence[str] = ()
    """The entry's networks whose whole listing has the publisher; `unlisted_in` are those whose listing lacks it."""
    blocked_providers: Mapping[str, str] = {}
    """The reason for each of the node's providers that the operator has blocked."""
    takedown: Takedown | None = None
    stale: bool = False
    """Every index that lists the catalog has been unreadable for longer than maxStaleSeconds."""
    was_blocked: bool = False
    """The previous sync found the catalog blocked."""
    failed_audit: bool = False
    repairs: int = 0
    """How many repairs in a row audits have ordered for the same finding."""
    has_left_out: bool = False
    """An earlier push left out items that Discovery cannot take."""
    """An audit found that Discovery differs from the last push."""
    has_lost_content: bool = False
    """This sync found that a stored file of the catalog is gone."""
    other_revisions: Sequence[Revision] = ()
    """Revisions between the acknowledged and the newest one that this sync has loaded."""
    snapshot_digest: str = ""
    """The digest of the first file of the newest revision."""
    last_number: int = 0
    """The number of the last stored revision. A catalog that was retired has revisions, but no newest one."""

    @property
    def readable_revision(self) -> Revision | None:
        """The newest revision, if a new one can be built on its content."""
        return None if self.has_lost_content else self.newest

    @property
    def revoked_keys(self) -> set[str]:
        return {key_id for key_id, key_status in self.key_statuses.items() if key_status.revoked}

    @property
    def keys_in_use(self) -> list[str]:
        """The keys that signed the entry and the newest revision's files, the entry's first."""
        of_entry = [self.source.key_id] if isinstance(self.source, SignedEntry) else []
        return [*of_entry, *sorted(self.newest.key_ids if self.newest else ())]

    @property
    def key_status(self) -> KeyStatus | None:
        """What the registry says of the key that signed the entry."""
        return self.key_statuses.get(self.source.key_id) if isinstance(self.source, SignedEntry) else None

    @property
    def is_paused(self) -> bool:
        return isinstance(self.source, SignedEntry) and self.source.entry.is_active is False

    @property
    def holders(self) -> dict[str, str]:
        """For each id that this catalog wants and another holds, the publisher of that other catalog."""
        return {identifier: claim.node_id for identifier, claim in self.rivals.items() if claim.held}

    @property
    def was_shown(self) -> bool:
        """Whether a target holds the catalog, or may hold it after an unfinished push."""
        if self.shown in IN_DISCOVERY and self.told_networks is not None:
            return True
        return any(self.delivery(identifier).presentation for identifier in self.claims)

    def is_of_entry(self, revision: Revision | None) -> bool:
        """Whether the revision was made from the newest verified entry."""
        if revision is None or not isinstance(self.source, SignedEntry):
            return False
        return (revision.entry_text, revision.epoch) == (self.source.text, self.source.epoch)

    def entry_version_of(self, number: int | None) -> int:
        """The entry version of the revision with this number, or of the newest entry if `number` is None."""
        for revision in (self.newest, self.acknowledged, *self.other_revisions):
            if revision and revision.number == number and not self.is_of_entry(revision):
                return revision.entry.version
        return self.source.entry_version

    def stored_delivery(self, identifier: str) -> Delivery:
        claim = self.claims.get(identifier) or self.rivals.get(identifier)
        return claim.delivery if claim and claim.delivery else Delivery(self.id)

    def delivery(self, identifier: str) -> Delivery:
        """The delivery under an id. If another catalog made it, the result is marked as in doubt."""
        return take_over(self.stored_delivery(identifier), self.id)

    def new_push(
        self, identifier: str, method: Method, content: PushContent | None, messages: list[Message]
    ) -> Push:
        stored = self.stored_delivery(identifier)
        before = at_rest(take_over(stored, self.id))
        return Push(identifier, self.target.id, stored.state, before, before, method, content, messages)
