"""Erases a seller: its content is deleted at once, and its catalogs are queued to be wiped from Discovery."""

from crawlerd import blobs
from crawlerd.catalog.admin import repairs
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.selection import Selection
from crawlerd.db.sql import Queryable, Statements, to_column

SQL = Statements(__file__)


def erase(db: Queryable, chosen: Selection, grounds: Grounds) -> int:
    """Call it in a transaction. Returns the number of catalogs to wipe."""
    for node_id in map(to_column, chosen.nodes):
        about = {
            "node_id": node_id,
            "ids": [row.id for row in db.rows(SQL["catalogs"], {"node_id": node_id})],
        }
        db.rows(SQL["drop_jobs"], about)
        hashes = [row.blob for row in db.rows(SQL["delete_content"], about)]
        blobs.release(db, hashes)
        db.rows(SQL["delete_blobs"], {"hashes": hashes})
    return repairs.block(db, chosen, grounds, wipes=True)
