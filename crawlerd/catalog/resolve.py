"""Fetches, verifies and folds the files of one entry."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import orjson

from crawlerd.catalog.download import Download, Downloader, Spool
from crawlerd.catalog.memory import MemoryBudget
from crawlerd.catalog.registry import Registry
from crawlerd.catalog.rules import jsonio, limits, plan, verify
from crawlerd.catalog.rules.content import Folded
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.keys import PublicKey
from crawlerd.catalog.rules.state import CatalogState, Copy, NewCopy, Resolved
from crawlerd.catalog.rules.verify import Keyring
from crawlerd.catalog.rules.wire import FileRef, read_entry


class Retired(Exception):
    """A verified `latest` carries a tombstone."""


class Resolver:
    def __init__(
        self,
        downloader: Downloader,
        registry: Registry,
        budget: MemoryBudget,
        stored_content: Callable[[CatalogState, Copy], Json],
        max_file_bytes: int,
    ) -> None:
        self._downloader = downloader
        self._registry = registry
        self._budget = budget
        self._stored_content = stored_content
        self._max_bytes = max_file_bytes * limits.CATALOG_SIZE_FACTOR

    def resolve(self, state: CatalogState, room: ExitStack, warnings: list[Fault]) -> Resolved | None:
        """New content, or None if the stored copy is the entry's. Its memory stays reserved in `room`."""
        copy = state.copy
        trusted = copy and plan.trusts_copy(
            read_entry(orjson.loads(copy.entry)), copy.key_ids, state.entry, state.revoked_keys
        )
        keyring = Keyring(partial(self._key, state))
        faults: list[Fault] = []
        for route in plan.routes(state.entry, copy.version if copy and trusted else None):
            if not route.files:
                return None
            if any(file.url == fault.url for file in route.files for fault in faults):
                continue
            try:
                with ExitStack() as attempt:
                    resolved = self._follow(state, route, keyring, attempt)
                    room.push(attempt.pop_all())
            except Fault as fault:
                if fault.code == "registry_unavailable":
                    raise
                faults.append(fault)
                continue
            warnings += [
                Fault("other_route", f"other files stood in for this one ({fault.code})", url=fault.url)
                for fault in faults
                if fault.code != "latest_race"
            ]
            return resolved
        raise min(faults, key=lambda fault: fault.code == "latest_race")

    def _key(self, state: CatalogState, key_id: str) -> PublicKey:
        # Another process may have learned of the revocation that this one's cache predates.
        if key_id in state.revoked_keys:
            raise Fault("revoked_key", f"key {key_id} of {state.node_id} is revoked or suspended")
        return self._registry.key(state.node_id, key_id)

    def _follow(self, state: CatalogState, route: plan.Route, keyring: Keyring, room: ExitStack) -> Resolved:
        start = state.copy if route.from_copy else None
        with Spool() as spool:
            downloads = self._download(route.files, spool)
            size = sum(each.length for each in downloads) + (start.size if start else 0)
            room.enter_context(self._budget.room(size))
            previous = self._stored_content(state, start) if start else None
            folded, key_ids = Folded(previous or {}), set[str]()
            for file, download in zip(route.files, downloads, strict=True):
                try:
                    verified = verify.verify_file(spool.read(download), file, state.entry, keyring)
                except Fault as fault:
                    raise fault.at(file.url) from None
                key_ids.add(verified.key_id)
                if verified.change:
                    folded.apply(verified.change)
                elif verified.snapshot:
                    folded = Folded(verified.snapshot)
                else:
                    raise Retired
        content = folded.result()
        text = jsonio.dump(content)
        self._check_size(len(text), "the catalog with its changes")
        all_keys = sorted(key_ids.union(start.key_ids if start else ()))
        version = state.entry.content_version
        copy = Copy(secrets.token_hex(8), version, state.entry_text, all_keys, content["id"], len(text))
        keys = {key_id: keyring.key(key_id) for key_id in key_ids}
        return Resolved(NewCopy(copy, text, keys), content, previous)

    def _download(self, files: tuple[FileRef, ...], spool: Spool) -> list[Download]:
        downloads = []
        for file in files:
            download = self._downloader.fetch(file.url, spool)
            try:
                verify.check_digest(download.sha256, file)
                self._check_size(download.start + download.length, "the chain of files")
            except Fault as fault:
                raise fault.at(file.url) from None
            downloads.append(download)
        return downloads

    def _check_size(self, size: int, what: str) -> None:
        if size > self._max_bytes:
            raise Fault("too_large", f"{what} is over the limit of {self._max_bytes} bytes")
