"""Everything that can be wrong with a catalog: a stable code, what it leads to, and how to fix it."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, Self

from crawlerd.errors import CrawlerdError
from crawlerd.text import printable, some_of, without_credentials

Severity = Literal["transient", "permanent", "skipped", "warning"]


class Code(NamedTuple):
    severity: Severity
    fix: str


_RESIGN = "Sign it again with a key that is live in the registry."
_OPERATOR = "Nothing on your side; if it lasts, tell the crawler's operator."

CODES: dict[str, Code] = {
    "unreachable": Code("transient", "Check the host's DNS, TLS certificate and firewall."),
    "timeout": Code("transient", "Serve the whole file more quickly, or make it smaller."),
    "cut_short": Code("transient", "Check the host or CDN, which closed the connection early."),
    "http_error": Code("transient", "Make the URL answer 200 to anyone. Upload files before the index."),
    "bad_encoding": Code(
        "transient", "Have the host or CDN send the file plain or as gzip, as Accept-Encoding asks."
    ),
    "html_page": Code(
        "transient", "Keep bot checks, sign-in and maintenance pages away from the file's URL."
    ),
    "latest_race": Code("transient", "Publish an index whose digest matches the current latest file."),
    "rate_limited": Code("transient", "If it lasts, have the server allow more requests."),
    "registry_unavailable": Code("transient", _OPERATOR),
    "discovery_unavailable": Code("transient", _OPERATOR),
    "discovery_differs": Code("transient", _OPERATOR),
    "internal_error": Code("transient", _OPERATOR),
    "forbidden_address": Code("permanent", "Use a public http or https URL."),
    "too_large": Code("permanent", "Split the catalog or index, or ask the operator for a higher limit."),
    "too_deep": Code("permanent", "Nest arrays and objects less deeply."),
    "over_limit": Code(
        "permanent", "Stay within the limit: compact changes, or spread entries over indexes."
    ),
    "corrupt_gzip": Code("permanent", "Compress the file again and upload it in binary mode."),
    "not_json": Code("permanent", "Serve the JSON file itself, as UTF-8."),
    "bad_shape": Code("permanent", "Correct the field, sign again and publish."),
    "missing_signature": Code("permanent", "Add a signature with keyId and value."),
    "unsupported_signature": Code("permanent", "Sign with Ed25519 over JCS, as keyId and value."),
    "bad_signature": Code("permanent", "Sign again after the last edit, with the key that keyId names."),
    "unknown_key": Code("permanent", "Register the key under this nodeId and keyId, or correct them."),
    "revoked_key": Code("permanent", _RESIGN),
    "expired_key": Code("permanent", _RESIGN),
    "malformed_key": Code("permanent", "Register the base64 of the 32-byte Ed25519 public key."),
    "key_not_allowed": Code("permanent", "Join a network that this crawler accepts keys from."),
    "digest_mismatch": Code(
        "permanent", "List the SHA-256 of the uncompressed file; never edit one in place."
    ),
    "gap": Code("permanent", "List the missing change file, or publish a new baseline."),
    "rollback": Code("permanent", "Publish higher versions, or ask the operator to reset the catalog."),
    "relisted": Code("permanent", "Retirement is final: publish under a new catalogId."),
    "node_mismatch": Code("permanent", "Set the index's nodeId to the subscriber id that lists it."),
    "id_conflict": Code(
        "permanent", "Use ids that start with your nodeId and a slash, one for each catalog."
    ),
    "resource_too_large": Code("permanent", "Make the resource, or the offers that name it, smaller."),
    "offer_too_wide": Code(
        "permanent",
        "Use a provider-wide offer, without resourceIds, or several offers with fewer names each.",
    ),
    "nul_character": Code("permanent", "Remove the character U+0000 from every string and key."),
    "too_many_types": Code("permanent", "Use at most 100 different @types in one catalog."),
    "name_too_long": Code("permanent", "Keep ids, @type and @context under 2,000 bytes."),
    "bad_active_flag": Code("permanent", "Write the catalog's isActive as true or false, or leave it out."),
    "discovery_refused": Code("permanent", "Correct what Discovery objects to and publish again."),
    "invalid_catalog": Code("permanent", "Correct the catalog's descriptor or provider, and publish again."),
    "not_stored": Code(
        "permanent", "Mend the catalog's warnings, such as schema_violation, and publish again."
    ),
    "content_lost": Code(
        "permanent", "Keep the catalog's files reachable, so that they can be fetched again."
    ),
    "crashes_worker": Code("permanent", "Make the catalog smaller, and tell the crawler's operator."),
    "not_a_member": Code("skipped", "Have the network list your subscriber, or remove it from networkIds."),
    "blocked": Code("skipped", "Contact the crawler's operator."),
    "key_missing": Code("skipped", "Put the key back, or sign the entry and its files with a live key."),
    "awaits_index": Code("skipped", "Keep the index reachable, with the catalog's entry in it."),
    "awaits_approval": Code(
        "skipped", "If it should stay on sale, have it listed again in its index and its network."
    ),
    "missing": Code("warning", "List the catalog again, or publish a tombstone to retire it."),
    "delisted": Code(
        "warning", "Have the network's registry list your subscriber as live, with this index in its record."
    ),
    "stale_index": Code("warning", "Make the index readable again; the catalog then returns by itself."),
    "network_dropped": Code(
        "warning", "Have the network list your subscriber, or remove it from networkIds."
    ),
    "out_of_scope": Code("warning", "Name a network that this crawler serves in networkIds."),
    "id_replaced": Code("warning", "Give the catalog the same id as its entry."),
    "many_changes": Code("warning", "Publish a new baseline, and drop the older changes from the entry."),
    "same_version": Code("warning", "Raise entryVersion with every edit."),
    "other_route": Code("warning", "Repair the file; other crawlers may depend on it."),
    "partly_stored": Code("warning", "Correct what Discovery objects to and publish again."),
    "master_not_synced": Code("warning", "Check the master's id, and that its publisher is on this network."),
    "foreign_resource": Code("warning", "Name only this catalog's resources, unless you mean a master's."),
    "offer_id_taken": Code("warning", "Start the offer's id with your nodeId."),
    "provider_taken": Code("warning", "Use a provider id that starts with your nodeId and a slash."),
    "provider_shared": Code("warning", "Use a provider id that starts with your nodeId and a slash."),
    "pipe_in_id": Code("warning", "Use resource ids without a vertical bar."),
    "long_id": Code("warning", "Keep the catalog's id and a resource's id within 511 bytes together."),
    "context_array": Code("warning", "Give resourceAttributes one string as @context."),
    "numeric_rating": Code("warning", "Write rating as an object, or move it into resourceAttributes."),
    "validity_ended": Code("warning", "Publish a later validity.endDate, or retire the catalog."),
    "past_next_update": Code("warning", "Publish again with a later next_update."),
    "wrong_size": Code("warning", "List the number of bytes as served."),
    "no_etag": Code("warning", "Have the host send an ETag, so that polls of an unchanged index are cheap."),
    "one_canonical_form": Code(
        "warning", "crawlerd takes either form; for other verifiers, avoid &, <, > and -0 in signed text."
    ),
    "no_offers": Code("warning", "Add at least one offer."),
    "unoffered_resources": Code("warning", "Name each resource in an offer's resourceIds."),
    "no_type": Code("warning", "Give each resource resourceAttributes with @context and @type."),
    "nameless_resources": Code("warning", "Give each resource a descriptor.name."),
    "category_as_text": Code("warning", "Move category into resourceAttributes."),
    "extends_ignored": Code(
        "warning", "Give the resource its own fields, or put an offer on the master's resource."
    ),
    "offers_ended": Code("warning", "Publish a later validity.endDate, or remove the offers."),
    "repeated_id": Code("warning", "Give each resource and each offer an id of its own."),
    "schema_violation": Code("warning", "Keep to the Beckn Catalog schema."),
    "latest_differs": Code("permanent", "Publish a latest file that equals the baseline plus its changes."),
    "bad_proof": Code("permanent", "Do not rely on this folder; ask the operator to export it again."),
    "unproved_file": Code("warning", "Rely only on the files that catalogs.json lists."),
    "not_in_folder": Code("permanent", "Keep the index and each file in the folder, at its URL's path."),
    "misplaced_file": Code("warning", "Move or rename the file, unless your upload does."),
    "not_listed": Code(
        "permanent", "Add the index to meta.catalog_index_urls of a live record in the network."
    ),
}

RECHECKED_BY_SWEEP = frozenset(
    code
    for code, about in CODES.items()
    if about.severity == "permanent" and code not in ("rollback", "relisted")
)
"""The codes of refusals that the sweep checks again, because the same entry may pass later."""


class Fault(CrawlerdError):
    """One thing that is wrong, under a code of CODES.

    Everything but `detail` may be shown to the publisher, so it holds no address and no reply body.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        url: str = "",
        expected: object = "",
        found: object = "",
        detail: str = "",
        retry_after: float = 0.0,
    ) -> None:
        self.code = code
        self.severity, self.fix = CODES[code]
        self.message = printable(message, 600)
        self.url = url
        self.expected = printable(str(expected), 200)
        self.found = printable(str(found), 200)
        self.detail = printable(detail, 600)
        self.retry_after = retry_after
        super().__init__(code)

    @property
    def transient(self) -> bool:
        return self.severity == "transient"

    @property
    def shown_url(self) -> str:
        return shown_url(self.url)

    def at(self, url: str) -> Self:
        """Returns a copy that names the file, since many files may share one fault about a key."""
        located = self.copy()
        located.url = self.url or url
        return located

    def copy(self) -> Self:
        """Returns a copy without a traceback. Raise a copy of a stored fault, since raising attaches a traceback."""
        copied = type(self).__new__(type(self), *self.args)
        copied.__dict__.update(self.__dict__)
        return copied

    def __str__(self) -> str:
        text = f"{self.code}: {self.message}"
        if self.url:
            text += f" at {self.shown_url}"
        facts = []
        if self.expected:
            facts.append(f"expected {self.expected}")
        if self.found:
            facts.append(f"found {self.found}")
        if facts:
            text += f" ({', '.join(facts)})"
        return f"{text}. {self.fix}"


def shown_url(url: str) -> str:
    return printable(without_credentials(url), 600)


def about(code: str, message: str, names: Collection[str]) -> Iterator[Fault]:
    """One warning that gives the first few names, or none if there are no names."""
    if names:
        yield Fault(code, message, found=some_of(names))
