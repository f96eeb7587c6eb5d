"""Asks publishers' signed files under which id the Go crawler pushed each catalog, since it kept no record."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from crawlerd.catalog.clients.download import Downloader, Spool
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats import verify
from crawlerd.catalog.formats.content import provider_id
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields, read_index
from crawlerd.catalog.formats.verify import Keyring
from crawlerd.catalog.onix.go_tables import Identity, NoInnerId, Owned

_INDEXES_AT_ONCE = 8


def learn(
    downloader: Downloader, registry: Registry, owned: Sequence[Owned]
) -> dict[Owned, Identity | NoInnerId]:
    by_index = defaultdict(list)
    for each in owned:
        by_index[each.node_id, each.cursor.index_url].append(each)
    with ThreadPoolExecutor(_INDEXES_AT_ONCE) as pool:
        answers = pool.map(partial(_learn_from_index, downloader, registry), by_index.values())
        return {each: found for answer in answers for each, found in answer.items()}


def _learn_from_index(
    downloader: Downloader, registry: Registry, owned: Sequence[Owned]
) -> dict[Owned, Identity | NoInnerId]:
    node_id, url = owned[0].node_id, owned[0].cursor.index_url
    try:
        entries = _entries(_fetch(downloader, url), node_id)
    except Fault as fault:
        return dict.fromkeys(owned, NoInnerId(f"its index cannot be read ({fault.code})"))
    keyring = Keyring(partial(registry.key, node_id, retry=False))
    found: dict[Owned, Identity | NoInnerId] = {}
    for each in owned:
        try:
            found[each] = _identify(downloader, keyring, entries.get(each.cursor.catalog_id))
        except Fault as fault:
            found[each] = NoInnerId(f"its files cannot be verified ({fault.code})")
            if fault.code == "timeout":  # one hanging host must not cost a timeout for each catalog
                return dict.fromkeys(owned, NoInnerId("its host timed out")) | found
    return found


def _entries(raw: bytes, node_id: str) -> dict[str, Any]:
    """Reads an index, and returns its entries by their ids, still unverified."""
    index, entries = read_index(raw), {}
    if index.node_id != node_id:
        raise Fault("node_mismatch", "the index is another node's")
    for document in index.entries:
        with suppress(Fault):
            entries[Fields(document).identifier("catalogId")] = document
    return entries


def _identify(downloader: Downloader, keyring: Keyring, document: Any) -> Identity | NoInnerId:
    """Reads a catalog's ids from its verified baseline. That is enough, as no change file can alter its id."""
    if document is None:
        return NoInnerId("its index no longer lists it")
    entry = verify.verify_entry(document, keyring).entry
    if entry.baseline is None:
        return NoInnerId("it is retired, and a tombstone names no files")
    raw = _fetch(downloader, entry.baseline.url)
    catalog = verify.verify_file(raw, entry.baseline, entry, keyring).snapshot
    assert catalog is not None
    return Identity(catalog["id"], provider_id(catalog))


def _fetch(downloader: Downloader, url: str) -> bytes:
    with Spool() as spool:
        return spool.read(downloader.fetch(url, spool))
