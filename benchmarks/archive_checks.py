"""The fault harness's checks of an archive that was pruned all through the faults."""

from benchmarks.fault_kinds import within
from crawlerd.blobs import Blobs
from crawlerd.catalog.archive import revisions
from crawlerd.db.database import Database, Dsn

NEEDED = """
SELECT id AS catalog, unnest(ARRAY[revision, acked_revision]) AS number FROM crawlerd.catalog
UNION SELECT catalog, unnest(ARRAY[acked_revision, pending_revision]) FROM crawlerd.delivery"""
LAST_SHOWN = """
SELECT DISTINCT ON (catalog.id) catalog.id, journal.revision
FROM crawlerd.journal JOIN crawlerd.catalog USING (node_id, catalog_id)
WHERE shown IS NOT NULL ORDER BY catalog.id, at DESC, journal.id DESC"""
KEPT = "SELECT catalog, number FROM crawlerd.revision"
UNNEEDED = f"{KEPT} EXCEPT ({NEEDED}) EXCEPT ({LAST_SHOWN})"
LOST = f"SELECT * FROM (({NEEDED}) UNION ({LAST_SHOWN})) AS needed WHERE number IS NOT NULL EXCEPT {KEPT}"
UNUSED_CHAINS = (
    "SELECT catalog, chain FROM crawlerd.chain_file EXCEPT SELECT catalog, chain FROM crawlerd.revision"
)
MISCOUNTED = """
SELECT hash, holds, files FROM crawlerd.blob
FULL JOIN (SELECT blob AS hash, count(*) AS files FROM crawlerd.chain_file GROUP BY 1) AS held USING (hash)
WHERE holds IS DISTINCT FROM coalesce(files, 0)"""
REVISIONS = "SELECT id::text, catalog_id, number, version FROM crawlerd.revision JOIN crawlerd.catalog ON id = catalog"


def check_pruned(fleet):
    """Once the work has ended, the leader must prune every revision and chain that nothing needs."""
    for name, statement in (("revisions", UNNEEDED), ("chains", UNUSED_CHAINS)):
        if not within(20, lambda statement=statement: not fleet.postgres.sql(statement)):
            yield f"{name} were never pruned: {fleet.postgres.sql(statement)}"


def check_kept(fleet):
    """Every revision that is needed is still stored and folds to its edition. The nodes must have stopped."""
    if lost := fleet.postgres.sql(LOST):
        yield f"revisions were pruned while they were needed: {lost}"
    if miscounted := fleet.postgres.sql(MISCOUNTED):
        yield f"the hold counts of these blobs differ from the number of their files: {miscounted}"
    with Database(Dsn(fleet.postgres.dsn)) as database:
        for row in database.rows(REVISIONS):
            content = revisions.content(
                database, Blobs(database), revisions.load(database, row.id, row.number)
            )
            # Each edition is one content version, and every resource names it.
            if {each["resourceAttributes"]["edition"] for each in content["resources"]} - {row.version}:
                yield f"revision {row.number} of {row.catalog_id} does not fold to edition {row.version}"
