-- name: lead
SELECT pg_try_advisory_lock(hashtext('crawlerd.leader'), hashtext(%(duty)s)) AS won;

-- name: claim_chore
-- Returns a row if the chore is due. Rolling back its transaction leaves it due.
INSERT INTO crawlerd.chore AS chore VALUES (%(name)s, now())
ON CONFLICT (name) DO UPDATE SET ran_at = now()
WHERE chore.ran_at <= now() - %(every)s * interval '1s' OR chore.ran_at > clock_timestamp()
RETURNING name;

-- name: keep_due
DELETE FROM crawlerd.chore WHERE name = %(name)s;

-- name: report
WITH forgotten AS (DELETE FROM crawlerd.node WHERE seen_at < now() - interval '1 hour' AND id <> %(id)s)
INSERT INTO crawlerd.node (id, host, version, fetchers, leads, config, seen_at)
VALUES (%(id)s, %(host)s, %(version)s, %(fetchers)s, %(leads)s::text[], %(config)s, clock_timestamp())
ON CONFLICT (id) DO UPDATE SET leads = excluded.leads, seen_at = now();

-- name: leave
DELETE FROM crawlerd.node WHERE id = %(id)s;

-- name: is_alive
seen_at BETWEEN clock_timestamp() - interval '10s' AND clock_timestamp() + interval '10s';

-- name: has_table
SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = ('crawlerd', 'node');

-- name: heartbeats
SELECT id, host, version, seen_at FROM crawlerd.node WHERE {is_alive} AND (%(ids)s::text[] IS NULL OR id = ANY (%(ids)s));

-- name: nodes
SELECT id, host, version, fetchers, leads, config, seen_at, {is_alive} AS alive
FROM crawlerd.node ORDER BY alive DESC, host, id LIMIT 200;
