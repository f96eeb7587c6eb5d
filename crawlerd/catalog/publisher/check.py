"""A publisher's rehearsal: the daemon's own checks on every entry and file, with no database and no push."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from crawlerd.catalog.clients.download import Download, Downloader, Spool
from crawlerd.catalog.clients.memory import MemoryBudget
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats import canonical, fold, jsonio, limits, routing, schema, scope, verify
from crawlerd.catalog.formats.content import LISTS, indexed_types, read_catalog
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, Fields, FileRef, read_index
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey
from crawlerd.catalog.formats.proof import TrustedKey
from crawlerd.catalog.formats.verify import Keyring, VerifiedFile
from crawlerd.catalog.poll import triage
from crawlerd.catalog.poll.triage import ListedEntry
from crawlerd.catalog.push import harm, lint, messages, screening
from crawlerd.catalog.push.messages import Presentation, PushIdentity
from crawlerd.catalog.schema_file import load_schema
from crawlerd.config.settings import Settings
from crawlerd.errors import without_traceback
from crawlerd.metrics import Metrics

_THREADS = 4


def fails_a_check(fault: Fault) -> bool:
    """A crawler only warns of these two, since the rest of the catalog sells. A seller must still mend them."""
    return fault.severity != "warning" or fault.code in ("schema_violation", "repeated_id")


class FileSource(Protocol):
    """Where an index and the files that it lists come from."""

    def fetch(self, url: str, spool: Spool) -> Download: ...


class ProvedCatalog(NamedTuple):
    node_id: str
    catalog_id: str
    entry_version: int
    version: int
    file: str


class SeenVersions(NamedTuple):
    node_id: str
    catalog_id: str
    entry_version: int
    version: int | None
    """None for a retired catalog, which has no content."""
    key_ids: set[str]
    """The keys that signed the entry and its files."""


@dataclass
class Report:
    """Findings are pairs of a catalog's id, which is empty for an index, and a fault or a warning."""

    findings: list[tuple[str, Fault]] = field(default_factory=list)
    indexes: int = 0
    entries: int = 0
    files: int = 0
    seen: list[SeenVersions] = field(default_factory=list)
    proved: list[ProvedCatalog] = field(default_factory=list)
    keys: set[TrustedKey] = field(default_factory=set)
    """The keys that a folder's proofs were verified with."""

    @property
    def faults(self) -> list[tuple[str, Fault]]:
        return [(name, fault) for name, fault in self.findings if fails_a_check(fault)]

    @property
    def warnings(self) -> list[tuple[str, Fault]]:
        return [(name, fault) for name, fault in self.findings if not fails_a_check(fault)]

    @property
    def passed(self) -> bool:
        return not self.faults


@dataclass
class _Catalog:
    """What was found for one entry."""

    node_id: str
    catalog_id: str
    index_url: str
    keyring: Keyring
    faults: list[Fault] = field(default_factory=list)
    files: int = 0
    inner_id: str | None = None
    seen: SeenVersions | None = None

    @contextmanager
    def noting(self, url: str) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.faults.append(fault.at(url))


class Checker:
    def __init__(
        self,
        settings: Settings,
        given_key: Callable[[str], PublicKey | None],
        files: FileSource | None = None,
    ) -> None:
        """`given_key` answers for the keys that the registry is not to be asked about, and `files` for the hosts."""
        metrics = Metrics()
        self.report = Report()
        self._settings = settings
        self._given_key = given_key
        self._registry = Registry(settings, metrics)
        self._files = files or Downloader(settings, metrics)
        self._budget = MemoryBudget()
        self._networks: Sequence[str] = settings.networks
        self._listed_in: Sequence[str] = ()

    def subscriber(self, subscriber: str, network: str) -> None:
        """Checks every index that the subscriber lists in the network's registry, as the daemon finds them."""
        self._networks = [network]
        try:
            listing, whole = self._registry.network(network)
            if subscriber not in listing and not whole:
                raise Fault("registry_unavailable", "the registry did not serve every page of the network")
            if subscriber not in listing:
                raise Fault("not_listed", f"{network} has no live record for {subscriber}")
            if not listing[subscriber]:
                raise Fault("not_listed", f"the record of {subscriber} in {network} lists no index")
        except Fault as fault:
            self.report.findings.append(("", without_traceback(fault)))
            return
        self._listed_in = [network]
        for url in listing[subscriber][: limits.MAX_INDEXES_PER_PUBLISHER]:
            self.index(url, subscriber)

    def index(self, url: str, lister: str | None = None) -> None:
        """Checks one index, and every entry and file in it. `lister` is the subscriber who must own it."""
        report = self.report
        report.indexes += 1
        try:
            with Spool() as spool:
                download = self._files.fetch(url, spool)
                index = read_index(spool.read(download))
        except Fault as fault:
            report.findings.append(("", fault.at(url)))
            return
        entries, faults = triage.read_entries(index)
        faults += lint.staleness_warnings(index.next_update, url, datetime.now(UTC))
        if lister and index.node_id != lister:
            faults.append(scope.node_mismatch(lister, index.node_id))
        if isinstance(self._files, Downloader) and not download.host_sent_etag:
            faults.append(Fault("no_etag", "the index is served without an ETag"))
        report.findings += [("", fault.at(url)) for fault in faults]
        report.entries += len(index.entries)
        self._entries(index.node_id, url, entries)

    def _entries(self, node_id: str, url: str, entries: list[ListedEntry]) -> None:
        keyring = Keyring(lambda key_id: self._given_key(key_id) or self._registry.key(node_id, key_id))
        catalogs = [_Catalog(node_id, each.catalog_id, url, keyring) for each in entries]
        with ThreadPoolExecutor(_THREADS) as threads:
            list(threads.map(self._entry, catalogs, entries))
        _check_ids(catalogs)
        for each in catalogs:
            if each.seen:
                self.report.seen.append(each.seen)
            self.report.files += each.files
            self.report.findings += [(each.catalog_id, fault) for fault in each.faults]

    def _entry(self, found: _Catalog, listed: ListedEntry) -> None:
        with found.noting(found.index_url):
            if listed.fault:
                raise listed.fault.copy()
            entry, key_id, _ = verify.verify_entry(listed.document, found.keyring)
            found.faults += _form_warnings(listed.document, found.keyring, found.index_url)
            version = None if entry.retired else entry.content_version
            found.seen = SeenVersions(found.node_id, found.catalog_id, entry.version, version, {key_id})
            if entry.retired:
                return
            found.faults += lint.entry_warnings(entry)
            if self._networks:
                memberships = found.keyring.key(key_id).memberships
                visibility = scope.visibility(
                    entry.network_ids, self._networks, (), memberships, self._listed_in
                )
                if visibility.remark:
                    found.faults.append(visibility.remark.at(found.index_url))
            with found.noting(found.index_url):
                routing.routes(entry, None)
            files = [each for each in (entry.baseline, *entry.changes, entry.latest) if each]
            with self._budget.reserve(sum(each.size for each in files)):
                content = self._content(found, entry)
                if content is not None:
                    found.inner_id = content["id"]
                    found.faults.extend(_content_faults(found.node_id, entry, content, self._settings))

    def _content(self, found: _Catalog, entry: Entry) -> Json | None:
        """Verifies every listed file, and returns what a crawler would push."""
        folded = self._baseline_with_changes(found, entry)
        if entry.latest is None:
            return folded
        latest = self._latest(found, entry, entry.latest)
        if latest is None:
            return folded
        if folded is None:
            return latest
        if differing := _first_difference(folded, latest):
            message = "latest is not the baseline with its changes applied"
            found.faults.append(Fault("latest_differs", message, url=entry.latest.url, found=differing))
        return folded

    def _baseline_with_changes(self, found: _Catalog, entry: Entry) -> Json | None:
        """Verifies the baseline and every change. Returns their fold, or None if the chain is broken."""
        assert entry.baseline
        chain = routing.chain(entry, entry.baseline.version)
        in_chain = [entry.baseline, *(chain or ())]
        links = []
        for file in in_chain:
            verified = self._file(found, entry, file)
            if verified and verified.link:
                links.append(verified.link)
        for file in dict.fromkeys(entry.changes):
            if file not in in_chain:
                self._file(found, entry, file)
        if chain is None or len(links) < len(in_chain):
            return None
        return fold.fold(links)

    def _latest(self, found: _Catalog, entry: Entry, file: FileRef) -> Json | None:
        """Verifies the `latest` file. Returns its catalog if that is of the entry's content version."""
        verified = self._file(found, entry, file)
        if verified is None:
            return None
        if verified.snapshot is None:
            message = "latest has retiredAt, which retires the catalog for good, but the entry is live"
            found.faults.append(Fault("latest_differs", message, url=file.url))
            return None
        return verified.snapshot if file.version == entry.content_version else None

    def _file(self, found: _Catalog, entry: Entry, file: FileRef) -> VerifiedFile | None:
        found.files += 1
        with found.noting(file.url), Spool() as spool:
            download = self._files.fetch(file.url, spool)
            verified = verify.verify_file(spool.read(download), file, entry, found.keyring)
            assert found.seen
            found.seen.key_ids.add(verified.key_id)
            if not _has_size(download, file.size):
                wrong = Fault(
                    "wrong_size", "size is not the file's", expected=file.size, found=download.served_bytes
                )
                found.faults.append(wrong.at(file.url))
            found.faults += _form_warnings(verified.document, found.keyring, file.url)
            if verified.snapshot:
                found.faults += lint.repeated_ids(Fields(verified.document).get("catalog"))
            # Older files of a chain keep the promise that they were published with.
            if file.version == entry.content_version:
                promised = Fields(verified.document).get("next_update")
                found.faults += lint.staleness_warnings(promised, file.url, datetime.now(UTC))
            return verified
        return None


def unsigned(document: Json, node_id: str, settings: Settings) -> tuple[Json | None, Report]:
    """Checks a catalog that is not signed yet. Also returns it as a crawler would read it, if one could."""
    content, faults = None, list[Fault]()
    try:
        content = read_catalog(document)
        faults += lint.repeated_ids(document)
        faults += _content_faults(node_id, Entry(content["id"], 0), content, settings)
    except Fault as fault:
        faults.append(without_traceback(fault))
    return content, Report(
        [(content["id"] if content else "", fault) for fault in faults], entries=1, files=1
    )


def check_file_size(served: int, unpacked: int, settings: Settings) -> None:
    for size, limit in ((served, settings.max_fetch_bytes), (unpacked, settings.max_decompressed_bytes)):
        if size > limit:
            raise Fault("too_large", f"its file would have {size} bytes", expected=f"at most {limit}")


def _content_faults(node_id: str, entry: Entry, content: Json, settings: Settings) -> Iterator[Fault]:
    """Yields what Discovery would hide, and what a push would leave out. Raises if there can be no push."""
    is_master = entry.catalog_type == "MASTER"
    yield from lint.for_type(lint.content_warnings(content, datetime.now(UTC)), is_master=is_master)
    fold.check_size(
        len(jsonio.dump(content)), "the catalog with its changes", settings.max_decompressed_bytes
    )
    shown = Presentation(
        content["id"], node_id, "", entry.is_active, entry.catalog_type, entry.network_ids, entry.schema_types
    )
    yield from schema.faults_by_kind(load_schema(settings.catalog_schema).violations(content))
    checked = harm.check(content, content["id"], keeps_own_flag=entry.is_active is None)
    harm.check_types(indexed_types(checked))
    seller = screening.Seller(node_id, is_master, node_id in settings.cross_catalog_offer_nodes)
    sent = screening.screen(screening.survey(checked, is_active=True), seller, screening.Neighbours())
    yield from sent.warnings
    messages.full_push(sent.catalog, shown, PushIdentity("", "", settings.max_push_bytes), ())


def _has_size(download: Download, size: int) -> bool:
    """A file that its host packed only for the transfer may be listed with its unpacked size."""
    if size == download.served_bytes:
        return True
    return download.has_content_encoding and size == download.length


def _form_warnings(document: Json, keyring: Keyring, url: str) -> Iterator[Fault]:
    key_id, signature, signed = verify.read_signature(document)
    forms = {"the Go reference's form": canonical.reference_form, "RFC 8785": canonical.rfc8785_form}
    failing = [
        name
        for name, form in forms.items()
        if not verify.is_signed(form(signed), signature, keyring.key(key_id))
    ]
    if failing:
        yield Fault("one_canonical_form", f"the signature does not hold over {' or '.join(failing)}", url=url)


def _first_difference(one: Json, other: Json) -> str | None:
    """Names the first field or item that differs. The order of items does not count, as in Discovery."""

    def parts(catalog: Json) -> dict[str, object]:
        items = {f"{name} {item['id']}": item for name in LISTS for item in catalog.get(name, ())}
        return items | {
            key: value for key, value in catalog.items() if key not in LISTS and value is not None
        }

    ours, theirs = parts(one), parts(other)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            return f"{name} differs"
    return None


def _check_ids(catalogs: Sequence[_Catalog]) -> None:
    """Notes a fault for each catalog whose inner id belongs to another entry of the index."""
    holders = {each.catalog_id: each.node_id for each in catalogs}
    for each in catalogs:
        if each.inner_id is None or each.inner_id == each.catalog_id:
            continue
        with each.noting(each.index_url):
            target = scope.discovery_id(each.node_id, each.catalog_id, each.inner_id, holders)
            holders[target] = each.node_id
            if target != each.inner_id:
                raise scope.replaced(each.inner_id, target)
