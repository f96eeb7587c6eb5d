-- name: arriving
-- To avoid deadlocks, job rows are locked in key order: before catalog rows, and after a web run's row.
INSERT INTO crawlerd.job AS job (kind, key, owner, priority, due_at)
SELECT %(kind)s, key, owner, %(priority)s, now() + delay * interval '1s'
FROM json_to_recordset(%(jobs)s::json) AS new (key text, owner text, delay float8)
ORDER BY key COLLATE "C";

-- name: listen
LISTEN crawlerd;

-- name: announce
SELECT pg_notify('crawlerd', %(notice)s);

-- name: ensure
WITH added AS ({arriving} ON CONFLICT DO NOTHING)
{announce};

-- name: enqueue
WITH added AS (
    {arriving}
    ON CONFLICT (kind, key) DO UPDATE SET
        due_at = CASE WHEN job.state = 'queued' AND (job.token IS NULL OR job.again)
                      THEN least(job.due_at, excluded.due_at) ELSE excluded.due_at END,
        priority = CASE WHEN job.state = 'queued' THEN least(job.priority, excluded.priority) ELSE excluded.priority END,
        enqueued_at = CASE WHEN job.state = 'queued' THEN job.enqueued_at ELSE now() END,
        again = job.token IS NOT NULL,
        attempts = CASE WHEN %(rearm)s OR job.state <> 'queued' THEN 0 ELSE job.attempts END,
        park_count = CASE WHEN %(rearm)s THEN 0 ELSE job.park_count END,
        state = 'queued', abandoned_at = NULL, tried_at = NULL
)
{announce};

-- name: park
INSERT INTO crawlerd.job (kind, key, owner, priority, due_at, state, park_count, parked_at)
SELECT %(kind)s, key, owner, %(priority)s, now(), 'parked', 1, now()
FROM json_to_recordset(%(jobs)s::json) AS new (key text, owner text) ORDER BY key COLLATE "C"
ON CONFLICT (kind, key) DO UPDATE SET
    state = 'parked', park_count = 1, parked_at = now(), abandoned_at = NULL, again = false,
    token = NULL, holder = NULL, leased_until = NULL;

-- name: waiting
kind = %(kind)s AND state = 'queued' AND token IS NULL;

-- name: may_start
due_at <= now() AND (tried_at < %(untried_since)s::timestamptz) IS NOT FALSE;

-- name: due
{waiting} AND {may_start};

-- name: of_priority
priority = %(priority)s::smallint;

-- name: in_lanes
-- The waiting jobs of one priority, in the spelling that only the index job_by_lane fits.
kind = %(kind)s AND CASE WHEN token IS NULL THEN state END = 'queued' AND {of_priority};

-- name: room
-- How many more jobs a lane may start: 1 unless listed, and -1 for a stalled lane that is idle.
coalesce((%(rooms)s::jsonb ->> lane)::integer, 1);

-- name: take
-- Leases the candidates that have room. It returns a row even when it leases nothing.
placed AS (
    SELECT *, row_number() OVER (PARTITION BY lane ORDER BY due_at) AS place, {room} AS room FROM candidate
), chosen AS (
    (SELECT row_place FROM placed WHERE place <= room ORDER BY due_at
     LIMIT (SELECT 1 FROM candidate HAVING count(*) <= %(few)s))
    UNION ALL
    (SELECT row_place FROM placed WHERE place = 1 AND room = -1 ORDER BY due_at LIMIT %(stalled_room)s)
), leased AS (
    UPDATE crawlerd.job
    SET token = nextval('crawlerd.lease_token'), holder = %(holder)s, tried_at = now(),
        leased_until = now() + %(seconds)s * interval '1s'
    WHERE ctid = ANY (ARRAY(SELECT row_place FROM chosen))
    RETURNING key, lane, token, attempts, deaths, interrupted, memo,
              coalesce(extract(epoch FROM now() - memo_at), 0)::float8 AS memo_age,
              extract(epoch FROM now() - enqueued_at)::float8 AS age
)
SELECT seen.*, leased.*
FROM (
    SELECT count(*) AS candidates, max(lane) AS last_lane,
           (SELECT extract(epoch FROM min(due_at) - now())::float8 FROM generate_series(0, 2) AS level, LATERAL (
                SELECT due_at FROM crawlerd.job WHERE {waiting} AND priority = level AND due_at > now()
                ORDER BY due_at LIMIT 1) AS next) AS next_due,
           ARRAY(SELECT level FROM generate_series(0, 2) AS level, LATERAL (
                SELECT FROM crawlerd.job WHERE {due} AND priority = level ORDER BY due_at LIMIT 1) AS first
           ) AS due_priorities,
           (SELECT true FROM crawlerd.job WHERE {in_lanes} AND {may_start} AND lane = '!'
            ORDER BY due_at LIMIT 1) IS TRUE AS has_suspects
    FROM candidate
) AS seen LEFT JOIN leased ON true;

-- name: lease_earliest
WITH candidate AS MATERIALIZED (
    SELECT ctid AS row_place, lane, due_at FROM crawlerd.job WHERE {due} AND {of_priority}
    ORDER BY due_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
), {take};

-- name: lease_suspect
WITH candidate AS MATERIALIZED (
    SELECT ctid AS row_place, lane, due_at FROM crawlerd.job WHERE {in_lanes} AND {may_start} AND lane = '!'
    ORDER BY due_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
), {take};

-- name: lease_by_lane
-- Steps from lane to lane through the index, so one owner's million rows cost one probe.
WITH RECURSIVE lanes AS (
    (SELECT lane FROM crawlerd.job WHERE {in_lanes} AND lane > %(after)s ORDER BY lane LIMIT 1)
    UNION ALL
    SELECT (SELECT lane FROM crawlerd.job WHERE {in_lanes} AND lane > lanes.lane ORDER BY lane LIMIT 1)
    FROM lanes WHERE lane IS NOT NULL
), candidate AS MATERIALIZED (
    SELECT first.*
    FROM (SELECT lane AS name, abs({room}) AS room FROM lanes) AS each,
    LATERAL (
        SELECT ctid AS row_place, lane, due_at FROM crawlerd.job WHERE {in_lanes} AND {may_start} AND lane = each.name
        ORDER BY due_at LIMIT each.room FOR UPDATE SKIP LOCKED
    ) AS first
    LIMIT %(limit)s
), {take};

-- name: held
-- Every write of a result starts here: a lease that is missing from the result has a new holder.
SELECT mine.*, job.again
FROM (SELECT * FROM json_to_recordset(%(leases)s::json)
      AS lease (kind text, key text, token bigint, fate text, delay float8, memo json, priority smallint)
      ORDER BY kind COLLATE "C", key COLLATE "C") AS mine,
LATERAL (SELECT again FROM crawlerd.job
         WHERE (kind, key) = (mine.kind, mine.key) AND token = mine.token FOR UPDATE) AS job;

-- name: hold
SELECT token FROM ({held}) AS held;

-- name: is_held
-- The array makes Postgres look the rows up by key, even if its statistics say that `job` is empty.
job.key = ANY (ARRAY(SELECT key FROM held)) AND (job.kind, job.key) = (held.kind, held.key);

-- name: settle
WITH held AS MATERIALIZED ({held}),
finished AS (
    DELETE FROM crawlerd.job USING held
    WHERE {is_held} AND fate = 'done' AND NOT held.again
), kept AS (
    UPDATE crawlerd.job SET
        state = CASE WHEN fate = 'park' AND NOT held.again THEN 'parked' ELSE 'queued' END,
        due_at = CASE WHEN held.again THEN due_at ELSE clock_timestamp() + delay * interval '1s' END,
        enqueued_at = CASE WHEN fate = 'done' THEN now() ELSE enqueued_at END,
        attempts = CASE WHEN fate = 'done' THEN 0 WHEN fate = 'later' OR held.again THEN attempts
                        WHEN fate = 'resume' THEN 1 ELSE attempts + 1 END,
        park_count = CASE WHEN fate = 'done' THEN 0 WHEN fate = 'park' AND NOT held.again THEN park_count + 1
                          ELSE park_count END,
        priority = CASE WHEN held.again THEN job.priority ELSE coalesce(held.priority, job.priority) END,
        parked_at = CASE WHEN fate = 'park' THEN now() END,
        tried_at = CASE WHEN fate <> 'later' AND NOT held.again THEN tried_at END,
        memo = held.memo, memo_at = clock_timestamp(),
        token = NULL, holder = NULL, leased_until = NULL, again = false, deaths = 0, interrupted = false
    FROM held
    WHERE {is_held} AND (fate <> 'done' OR held.again)
)
SELECT token FROM held;

-- name: renew
-- It skips a row that is being written, because a renewal must never wait.
UPDATE crawlerd.job SET leased_until = now() + %(seconds)s * interval '1s'
WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.job
    WHERE token IS NOT NULL AND holder = %(holder)s AND token = ANY (%(tokens)s::bigint[]) AND leased_until > now()
    FOR UPDATE SKIP LOCKED
))
RETURNING token, priority;

-- name: free
-- A job that its holder hands back in time gets `deaths = 0`.
WITH freed AS (
    UPDATE crawlerd.job
    SET token = NULL, holder = NULL, leased_until = NULL, again = false, tried_at = NULL, interrupted = true,
        due_at = CASE WHEN %(delay)s > 0 THEN now() + %(delay)s * interval '1s' ELSE least(due_at, now()) END,
        deaths = CASE WHEN %(died)s OR leased_until < now() THEN deaths + 1 ELSE 0 END
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM crawlerd.job
        WHERE token IS NOT NULL
          AND (leased_until < now() OR (holder = %(holder)s AND token <> ALL (%(spare)s::bigint[])))
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING kind
)
SELECT count(*) AS freed, pg_notify('crawlerd', kind) FROM freed GROUP BY kind;

-- name: acquit
UPDATE crawlerd.job SET deaths = 0 WHERE ctid = ANY (ARRAY(
    SELECT blamed.ctid FROM json_to_recordset(%(leases)s::json) AS lease (kind text, key text, deaths integer), LATERAL (
        SELECT ctid FROM crawlerd.job
        WHERE (kind, key) = (lease.kind, lease.key) AND deaths > lease.deaths FOR UPDATE SKIP LOCKED
    ) AS blamed
));

-- name: forgive
WITH forgiven AS (
    UPDATE crawlerd.job
    SET attempts = 0, park_count = greatest(0, park_count - (state = 'parked')::integer), state = 'queued'
    WHERE kind = %(kind)s AND key = ANY (ARRAY(
        SELECT key FROM crawlerd.job
        WHERE kind = %(kind)s AND key = ANY (%(keys)s::text[]) AND state <> 'abandoned' ORDER BY key FOR UPDATE
    ))
)
{announce};

-- name: sweep
WITH swept AS (
    UPDATE crawlerd.job SET
        state = CASE WHEN park_count >= %(park_limit)s THEN 'abandoned' ELSE 'queued' END,
        abandoned_at = CASE WHEN park_count >= %(park_limit)s THEN now() END,
        attempts = 0, due_at = now(), enqueued_at = now(), tried_at = NULL, priority = 2
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM crawlerd.job
        WHERE state = 'parked' AND parked_at <= now() - %(older_than)s * interval '1s'
        LIMIT %(limit)s FOR UPDATE SKIP LOCKED
    ))
    RETURNING kind
)
SELECT count(*) AS swept, pg_notify('crawlerd', kind) FROM swept GROUP BY kind;

-- name: hurry
WITH hurried AS (
    UPDATE crawlerd.job SET due_at = now(), tried_at = NULL WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM crawlerd.job WHERE {waiting} AND due_at > now() FOR UPDATE SKIP LOCKED
    ))
)
{announce};

-- name: undo_future_times
WITH leases AS (
    UPDATE crawlerd.job SET tried_at = now(), leased_until = now() + %(seconds)s * interval '1s' WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM crawlerd.job
        WHERE token IS NOT NULL AND leased_until > now() + (%(seconds)s + 5) * interval '1s' AND tried_at > now()
        FOR UPDATE SKIP LOCKED))
), parked AS (
    UPDATE crawlerd.job SET parked_at = now() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM crawlerd.job WHERE state = 'parked' AND parked_at > now() + interval '5s' FOR UPDATE SKIP LOCKED))
)
UPDATE crawlerd.job SET due_at = now(), enqueued_at = now(), memo_at = least(memo_at, now()), tried_at = NULL
WHERE ctid = ANY (ARRAY(
    SELECT early.ctid FROM unnest(%(kinds)s::text[]) AS name, generate_series(0, 2) AS level, LATERAL (
        SELECT ctid FROM crawlerd.job
        WHERE kind = name AND priority = level AND state = 'queued' AND token IS NULL AND due_at > now()
          AND greatest(enqueued_at, tried_at, memo_at) > now() + interval '5s' FOR UPDATE SKIP LOCKED) AS early));

-- name: untried
SELECT count(*) FROM (
    SELECT FROM crawlerd.job
    WHERE kind = ANY (%(kinds)s::text[]) AND state = 'queued'
      AND (token IS NOT NULL OR (tried_at < %(since)s) IS NOT FALSE)
    LIMIT %(limit)s
) AS some_of_them;

-- name: census
SELECT kind,
       count(*) FILTER (WHERE state = 'queued') AS queued,
       count(*) FILTER (WHERE token IS NOT NULL) AS running,
       count(*) FILTER (WHERE state = 'parked') AS parked,
       count(*) FILTER (WHERE state = 'abandoned') AS abandoned,
       coalesce(extract(epoch FROM now() - min(greatest(due_at, enqueued_at))
                FILTER (WHERE state = 'queued' AND token IS NULL AND due_at <= now())), 0)::float8 AS oldest_age
FROM crawlerd.job GROUP BY kind ORDER BY kind;
