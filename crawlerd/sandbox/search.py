"""Discovr's search service: a filter, run by a real Postgres on each stored row."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import psycopg

from crawlerd.sandbox import buyer, search_reply, search_request
from crawlerd.sandbox.buyer import SearchFailed
from crawlerd.sandbox.protocol import is_signed, nack
from crawlerd.sandbox.row import Json, Row, member
from crawlerd.sandbox.search_request import SearchRequest
from crawlerd.sandbox.server import Answer, Reply, Request, Server
from crawlerd.sandbox.storage import Snapshot

SEARCH_PATH = "/beckn/discover"

_MATCH = """
SELECT position - 1, jsonb_path_query_array(document, %(path)s::jsonpath, silent => true)
FROM jsonb_array_elements(%(rows)s::jsonb) WITH ORDINALITY AS stored (document, position)
WHERE document @@ %(test)s::jsonpath
ORDER BY position
"""
_UNPARSABLE = (
    psycopg.ProgrammingError,
    psycopg.DataError,
    psycopg.NotSupportedError,
    psycopg.errors.StatementTooComplex,
)


class Search(Server):
    def __init__(self, dsn: str, snapshot: Callable[[], Snapshot]) -> None:
        self.row_cap = 100
        """The most rows that one search reads, over all catalogs, before rows without offers are dropped."""
        self.keeps_offerless = False
        self.signer_key: bytes | None = None
        """If set, every search must be signed with this key."""
        self._dsn = dsn
        self._snapshot = snapshot
        super().__init__()
        self.read_url = self.url + SEARCH_PATH

    def handle(self, request: Request) -> Answer:
        if request.path != SEARCH_PATH:
            return Reply(404)
        if request.method not in ("GET", "POST"):
            return Reply(405)
        if self.signer_key and not is_signed(request, self.signer_key):
            offered = "authorization" in request.headers
            return nack(401, "AUT_SIGNATURE_INVALID" if offered else "AUT_SIGNATURE_MISSING")
        try:
            return self._answer(request)
        except SearchFailed as failure:
            # Discovr's errors never name the catalog that caused them, so the cause is left out.
            return nack(failure.status, failure.code)
        except psycopg.Error:
            return nack(500, "NET_INTERNAL_ERROR")

    def _answer(self, request: Request) -> Reply:
        query = search_request.read(request)
        if request.method == "POST":
            return Reply.json({"message": {"status": "ACK", "messageId": query.context["messageId"]}})
        context = query.context | {"action": "on_discover"}
        # Reply.json cannot write an integer of more than 64 bits.
        body = json.dumps(
            {"context": context, "message": {"catalogs": self._catalogs(query)}}, ensure_ascii=False
        )
        return Reply(200, body.encode(), {"Content-Type": "application/json"})

    def _catalogs(self, query: SearchRequest) -> list[Json]:
        stored = self._snapshot()
        network = query.context.get("networkId")
        matches = (
            _text_matches(query.text, stored.documents)
            if query.text
            else self._matches(query.path, stored.rows)
        )
        found = [
            (row, yielded)
            for row, yielded in matches
            if buyer.is_found(row, network, active=query.active, valid=query.valid)
        ]
        by_catalog: dict[str, list[Row]] = {}
        for row, yielded in found[: self.row_cap]:
            by_catalog.setdefault(row.top["id"], []).append(_with_yielded_offers(row, yielded))
        listings = [
            buyer.listing(rows, stored.wide_offers, keeps_offerless=self.keeps_offerless)
            for rows in by_catalog.values()
        ]
        return [search_reply.catalog(listing) for listing in listings if listing]

    def _matches(self, path: str, rows: list[Row]) -> list[tuple[Row, list[Any]]]:
        """The matching rows, each with what the path yields. Connects anew, so Postgres may have restarted."""
        values = {
            "path": path,
            "test": f"exists({path})",
            "rows": json.dumps([_document(row) for row in rows]),
        }
        with psycopg.connect(
            self._dsn, autocommit=True, connect_timeout=5, options="-c statement_timeout=10s"
        ) as connection:
            try:
                return [(rows[index], yielded) for index, yielded in connection.execute(_MATCH, values)]
            except _UNPARSABLE:
                # A bare comparison parses alone and fails only inside exists(), which is a 500.
                _refuse_if_unparsable(connection, path)
                raise


def _text_matches(text: str, documents: Sequence[Row]) -> list[tuple[Row, list[Any]]]:
    def words(value: object) -> set[str]:
        return set(re.findall(r"\w+", str(value).casefold()))

    return [
        (row, []) for row in documents if words(text) <= words(member(row.resource, "descriptor").get("name"))
    ]


def _refuse_if_unparsable(connection: psycopg.Connection[Any], path: str) -> None:
    try:
        connection.execute("SELECT %s::jsonpath IS NULL", [path])
    except _UNPARSABLE as error:
        raise SearchFailed(400, str(error), "SCH_INVALID_JSONPATH") from None


def _document(row: Row) -> Json:
    return {"catalogs": [row.top | {"resources": [row.resource], "offers": list(row.offers.values())}]}


def _with_yielded_offers(row: Row, yielded: list[Any]) -> Row:
    """If the path yields offers, they replace those of the row."""
    offers = {key: offer for key, offer in row.offers.items() if offer in yielded}
    return replace(row, offers=offers) if offers else row
