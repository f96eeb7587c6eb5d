"""Where new bodies go: Postgres, a bucket or a folder."""

import logging
import secrets
import threading

from crawlerd.backoff import Backoff
from crawlerd.blobs import bucket
from crawlerd.blobs.locations import is_bucket, store_at
from crawlerd.blobs.objects import BucketUnavailable, StoredObject
from crawlerd.blobs.store import Packed, pack
from crawlerd.db.sql import Queryable, Statements
from crawlerd.errors import ConfigError

log = logging.getLogger(__name__)

SQL = Statements(__file__)
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0


class BodyStore:
    """One for each process; its threads share what they learn of an outage. An empty location is Postgres."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE)

    @property
    def is_remote(self) -> bool:
        """True if `prepare_blob` writes to a bucket or a folder."""
        return bool(self._location)

    def require_extra(self) -> None:
        """Lets a command refuse to start, where otherwise its pages would wait for ever."""
        if is_bucket(self._location) and not bucket.has_extra():
            raise ConfigError([f"webBodyStore: {bucket.NEEDS_EXTRA}"])

    def is_down(self) -> bool:
        """Whether an upload failed so recently that fetching more pages would be in vain."""
        return self._backoff.remaining > 0

    def prepare_blob(self, db: Queryable, raw: bytes) -> Packed:
        """Makes bytes ready for `refer`. Call it outside any transaction, since it may upload them."""
        packed = pack(raw)
        if not self._location:
            return packed
        assert packed.content is not None
        name = _new_name(packed.hash)
        if not db.rows(SQL["announce"], {"hash": packed.hash, "location": self._location, "name": name}):
            return Packed(packed.hash, None)
        try:
            store_at(self._location).write(name, packed.content)
        except BucketUnavailable as error:
            self._note_failure(error)
            raise
        self._backoff.succeeded()
        return Packed(packed.hash, None, StoredObject(self._location, name, len(packed.content)))

    def probe(self) -> None:
        """Writes, reads and deletes one object, and reads it again. Raises BucketUnavailable if any step fails."""
        store, content = store_at(self._location), secrets.token_bytes(32)
        probe = StoredObject(self._location, f"doctor-{secrets.token_hex(8)}", len(content))
        store.write(probe.name, content)
        try:
            if store.read([probe]) != [content]:
                raise BucketUnavailable(self._location, "it did not return what was written")
        finally:
            store.delete([probe.name])
        try:
            store.read([probe])
        except BucketUnavailable:
            cause = "it refuses to say that an object is missing; on S3, allow s3:ListBucket"
            raise BucketUnavailable(self._location, cause) from None

    def _note_failure(self, error: BucketUnavailable) -> None:
        with self._lock:
            if self.is_down():  # uploads that fail together count once
                return
            self._backoff.failed()
        log.warning("%s", error)


def _new_name(digest: bytes) -> str:
    return f"{digest[:1].hex()}/{digest.hex()}-{secrets.token_hex(8)}"
