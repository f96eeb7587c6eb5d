"""A publisher that signs and hosts catalogs. It shares no code with the verifier that it is used to test."""

import base64
import copy
import gzip
import hashlib
import json
import re
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from nacl.signing import SigningKey

from crawlerd.sandbox.dedi import Dedi
from crawlerd.sandbox.host import Host

Json = dict[str, Any]

CONTEXT = "https://schema.example/retail/context.jsonld"
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(-?[0-9][0-9.e+-]*)')


def go_json(value: object) -> bytes:
    """What Go's encoding/json writes for a value that it has decoded into maps and floats."""

    def format_number(token: re.Match[str]) -> str:
        if not token[1]:
            return token[0]
        number = Decimal(repr(float(token[1]))).normalize()
        return f"{number:f}" if not number or -7 < number.adjusted() < 21 else f"{number:e}"

    text = _STRING_OR_NUMBER.sub(
        format_number, json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    )
    return re.sub("[&<>\u2028\u2029]", lambda char: f"\\u{ord(char[0]):04x}", text).encode()


def resource(
    resource_id: str, name: str | None = None, kind: str = "RetailResource", **attributes: object
) -> Json:
    return {
        "id": resource_id,
        "descriptor": {"name": name or f"Item {resource_id}"},
        "resourceAttributes": {"@context": CONTEXT, "@type": kind, **attributes},
    }


def catalog(catalog_id: str, resources: list[Json], offers: list[Json] | None = None) -> Json:
    """By default each resource gets an offer of its own, since Discovery hides resources without an offer."""
    if offers is None:
        offers = [{"id": f"offer-{each['id']}", "resourceIds": [each["id"]]} for each in resources]
    provider = {"id": "store", "descriptor": {"name": "The store"}}
    return {
        "id": catalog_id,
        "descriptor": {"name": "Range"},
        "provider": provider,
        "resources": resources,
        "offers": offers,
    }


def _edit(old: list[Json], new: list[Json]) -> Json:
    before, kept = {each["id"]: each for each in old}, {each["id"] for each in new}
    upserts = [each for each in new if before.get(each["id"]) != each]
    return {"upserts": upserts, "removals": [each for each in before if each not in kept]}


class Publisher:
    def __init__(self, node_id: str, host: Host, dedi: Dedi, *, folder: str | None = None) -> None:
        self.node_id = node_id
        self.host = host
        self.entries: dict[str, Json] = {}
        """The unsigned index entries, by catalog id. After editing an entry directly, call `write_index`."""
        self.contents: dict[str, Json] = {}
        self.index_path = f"/{folder or node_id}/index.json"
        self.index_url = host.url + self.index_path
        self.compress = False
        self.with_latest = False
        self.auto_index = True
        self._dedi = dedi
        self._folder = f"/{folder or node_id}"
        self.use_key("key-1")

    def use_key(self, key_id: str) -> None:
        """Registers a key and signs with it from now on."""
        self.key_id = key_id
        self.key = SigningKey(hashlib.sha256(f"sandbox {self.node_id} {key_id}".encode()).digest())
        self.public_key = base64.b64encode(bytes(self.key.verify_key)).decode()
        self._dedi.add_key(self.node_id, key_id, self.public_key)

    def sign(self, document: Json, **extra: str) -> Json:
        value = base64.b64encode(self.key.sign(go_json(document)).signature).decode()
        return {**document, "signature": {"keyId": self.key_id, **extra, "value": value}}

    def publish(
        self, content: Json, catalog_id: str | None = None, *, compact: bool = False, **fields: object
    ) -> Json:
        """Publishes a baseline the first time or with `compact`, and otherwise a change file."""
        catalog_id, content = catalog_id or content["id"], copy.deepcopy(content)
        entry = self.entries.setdefault(catalog_id, {"catalogId": catalog_id, "entryVersion": 0})
        old, version = self.contents.get(catalog_id), self.version(catalog_id) + 1
        snapshot = {"catalogId": catalog_id, "version": version, "catalog": content}
        if old is None or compact or old["id"] != content["id"]:
            entry["baseline"] = {"version": version, **self.put_file(catalog_id, f"v{version}", snapshot)}
        else:
            span = {"fromVersion": version - 1, "toVersion": version}
            change = {
                name: _edit(old.get(name, []), content.get(name, [])) for name in ("resources", "offers")
            }
            change["catalog"] = {k: v for k, v in content.items() if k not in change and old.get(k) != v}
            file = self.put_file(
                catalog_id, f"v{version}.changes", {"catalogId": catalog_id, **span, **change}
            )
            entry.setdefault("changes", []).append({**span, **file})
        if self.with_latest:
            entry["latest"] = {"version": version, **self.put_file(catalog_id, "latest", snapshot)}
        self.contents[catalog_id] = content
        return self.amend(catalog_id, **fields)

    def amend(self, catalog_id: str, **fields: object) -> Json:
        """Changes only the entry, as for a pause or a change of networks."""
        entry = self.entries[catalog_id]
        entry.update({"entryVersion": entry["entryVersion"] + 1, **fields})
        if self.auto_index:
            self.write_index()
        return entry

    def retire(self, catalog_id: str) -> None:
        version = self.entries.get(catalog_id, {}).get("entryVersion", 0)
        self.entries[catalog_id] = {"catalogId": catalog_id, "entryVersion": version}
        self.contents.pop(catalog_id, None)
        self.amend(catalog_id, retiredAt="2026-01-01T00:00:00.123456789Z")

    def version(self, catalog_id: str) -> int:
        entry = self.entries[catalog_id]
        versions = [change["toVersion"] for change in entry.get("changes", [])]
        return int(max([entry.get("baseline", {}).get("version", 0), *versions]))

    def put_file(self, catalog_id: str, name: str, document: Json) -> Json:
        signed = self.sign(document, canonicalization="JCS")
        return self.put_bytes(
            catalog_id, name, json.dumps(signed, ensure_ascii=False, separators=(",", ":")).encode()
        )

    def put_bytes(self, catalog_id: str, name: str, text: bytes) -> Json:
        served, suffix = (gzip.compress(text), ".json.gz") if self.compress else (text, ".json")
        url = self.host.put(f"{self._folder}/{quote(catalog_id, safe='')}.{name}{suffix}", served)
        return {"url": url, "size": len(served), "digest": f"sha-256:{hashlib.sha256(text).hexdigest()}"}

    def index(self) -> Json:
        return {"nodeId": self.node_id, "catalogs": [self.sign(entry) for entry in self.entries.values()]}

    def write_index(self, index: Json | None = None) -> None:
        self.host.put(self.index_path, json.dumps(index or self.index()))
