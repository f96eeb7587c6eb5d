-- name: lead
SELECT pg_try_advisory_lock(hashtext('crawlerd.leader'), hashtext(%(duty)s)) AS won;

-- name: claim_chore
-- Returns a row if the chore is due. Rolling back its transaction leaves it due.
INSERT INTO crawlerd.chore AS chore VALUES (%(name)s, now())
ON CONFLICT (name) DO UPDATE SET ran_at = now() WHERE chore.ran_at <= now() - %(every)s * interval '1s'
RETURNING name;

-- name: keep_due
DELETE FROM crawlerd.chore WHERE name = %(name)s;

-- name: alive
node.seen_at > now() - interval '10s';

-- name: report
WITH forgotten AS (DELETE FROM crawlerd.node WHERE seen_at < now() - interval '1 hour' AND id <> %(id)s)
INSERT INTO crawlerd.node AS node (id, host, version, fetchers, leads, started_at, wish, seen_at)
VALUES (%(id)s, %(host)s, %(version)s, %(fetchers)s, %(leads)s::text[], %(started_at)s, %(wish)s, clock_timestamp())
ON CONFLICT (id) DO UPDATE SET
    leads = excluded.leads, seen_at = now(), steady_since = CASE WHEN {alive} THEN node.steady_since ELSE now() END;

-- name: leave
DELETE FROM crawlerd.node WHERE id = %(id)s;

-- name: all_nodes
SELECT id, host, version, fetchers, leads, wish, seen_at, {alive} AS alive,
       extract(epoch FROM now() - seen_at)::float8 AS silent_for,
       extract(epoch FROM now() - steady_since)::float8 AS steady_for
FROM crawlerd.node;

-- name: nodes
{all_nodes} ORDER BY alive DESC, host, id LIMIT 200;

-- name: newest_nodes
{all_nodes} ORDER BY started_at DESC, id;
