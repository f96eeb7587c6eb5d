-- name: append
INSERT INTO crawlerd.journal (node_id, catalog_id, kind, outcome, revision, entry_version, shown, error, detail)
SELECT * FROM json_to_recordset(%(lines)s::json) AS line (
    node_id text, catalog_id text, kind text, outcome text, revision integer, entry_version bigint, shown text,
    error text, detail text);
