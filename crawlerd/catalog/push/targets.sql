-- name: in_force
SELECT id, hash::text, refused_bytes, may_hold_unknown,
       greatest(0, extract(epoch FROM paused_until - now()))::float8 AS paused_for
FROM crawlerd.target WHERE in_force;

-- name: set_first_hash
-- What was delivered before targets were stored went to the one that is configured at the upgrade.
UPDATE crawlerd.target SET hash = %(hash)s WHERE hash IS NULL;

-- name: deactivate_other
UPDATE crawlerd.target SET in_force = false WHERE in_force AND hash <> %(hash)s RETURNING id;

-- name: activate
INSERT INTO crawlerd.target (id, hash, in_force) SELECT max(id) + 1, %(hash)s, true FROM crawlerd.target
ON CONFLICT (hash) DO UPDATE SET in_force = true;

-- name: catalogs_to_sync
-- A retired catalog needs a sync only if this target may still hold its content.
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog
WHERE entry_version IS NOT NULL AND (state <> 'retired' OR EXISTS (
    SELECT FROM crawlerd.claim JOIN crawlerd.delivery USING (id)
    WHERE claim.catalog = catalog.id AND delivery.state <> 'empty'
      AND target = (SELECT id FROM crawlerd.target WHERE in_force)));

-- name: pause
UPDATE crawlerd.target SET paused_until = greatest(paused_until, now() + %(seconds)s * interval '1s') WHERE hash = %(hash)s;

-- name: note_refused_size
UPDATE crawlerd.target SET refused_bytes = least(refused_bytes, %(size)s) WHERE hash = %(hash)s;

-- name: forget_limits
UPDATE crawlerd.target SET paused_until = NULL, refused_bytes = NULL WHERE in_force;

-- name: note_validates
UPDATE crawlerd.target SET validates = true WHERE id = %(id)s AND NOT validates;
