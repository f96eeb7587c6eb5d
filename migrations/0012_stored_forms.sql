-- Gives every table a primary key, and prepares for 0012_stored_forms.py. Older releases cannot use the result.

-- Postgres refuses to update or delete rows of a published table that has no primary key.
ALTER TABLE crawlerd.journal ADD PRIMARY KEY (at, id), ADD before_archive boolean NOT NULL DEFAULT false;
DROP INDEX crawlerd.journal_by_time;

-- Migration 0004 made these rows from the history and the copies of schema 3.
UPDATE crawlerd.journal SET before_archive = true
WHERE (kind = 'push' AND outcome IN ('pushed', 'wiped') AND detail IS NULL AND shown IS NULL)
   OR (kind = 'revision' AND detail = '{"converted":true}');

-- Every blob's content is zlib data. The Python step gives the blobs that were not `packed` their proper hash.
ALTER TABLE crawlerd.blob DROP packed;
