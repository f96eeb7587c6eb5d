-- name: pushes
push AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(pushes)s::json) AS push (
        id text, target integer, before text, acknowledges boolean, was_sent boolean,
        needs_confirming boolean, catalog uuid, state text,
        types text[], inherited text, acked text, acked_revision integer, pending_method text, pending text,
        pending_revision integer, pending_plan uuid, parts integer, parts_acked integer)
);

-- name: confirm_time
now() + %(confirm_after)s * interval '1s';

-- name: begin
-- Returns the deliveries that were still in the state that the sync had read.
WITH {pushes}
INSERT INTO crawlerd.delivery AS delivery (
    id, target, catalog, state, types, inherited, acked, acked_revision, pending_method, pending, pending_revision,
    pending_plan, parts, parts_acked, confirm_at, began_at)
SELECT id, target, catalog, state, types, inherited, acked, acked_revision, pending_method, pending, pending_revision,
       pending_plan, parts, parts_acked, CASE WHEN needs_confirming THEN {confirm_time} END, now()
FROM push ORDER BY id COLLATE "C"
ON CONFLICT (id, target) DO UPDATE SET
    catalog = excluded.catalog, state = excluded.state, types = excluded.types, inherited = excluded.inherited,
    acked = excluded.acked, acked_revision = excluded.acked_revision,
    pending_method = excluded.pending_method, pending = excluded.pending, pending_revision = excluded.pending_revision,
    pending_plan = excluded.pending_plan, parts = excluded.parts, parts_acked = excluded.parts_acked,
    confirm_at = greatest(delivery.confirm_at, excluded.confirm_at),
    -- Of the pause before a push goes on, at most 2 s count as its time. Otherwise an outage would hold back the next FULL.
    began_at = CASE WHEN excluded.parts_acked = 0 THEN now() ELSE delivery.began_at
        + greatest('0', now() - greatest(delivery.sent_at, delivery.began_at) - interval '2s') END
WHERE delivery.state = (SELECT before FROM push WHERE push.id = delivery.id)
RETURNING id;

-- name: finish
-- Keeps `in_doubt` if it was set during the push. Until no late request can land, the search index may hold its types too.
WITH {pushes}
UPDATE crawlerd.delivery SET
    state = CASE WHEN delivery.state = 'in_doubt' THEN 'in_doubt' ELSE push.state END,
    (pending_method, pending, pending_revision, pending_plan, parts, parts_acked) = (
        SELECT push.pending_method, push.pending, push.pending_revision, push.pending_plan, push.parts, push.parts_acked
        WHERE delivery.state <> 'in_doubt'),
    types = CASE WHEN delivery.confirm_at IS NULL AND delivery.state <> 'in_doubt' THEN push.types ELSE delivery.types END,
    inherited = push.inherited, acked = push.acked, acked_revision = push.acked_revision,
    acked_at = CASE WHEN acknowledges THEN now() ELSE acked_at END,
    first_acked_at = coalesce(first_acked_at, CASE WHEN acknowledges THEN now() END),
    sent_at = CASE WHEN was_sent THEN now() ELSE sent_at END,
    confirm_at = CASE WHEN needs_confirming THEN {confirm_time} ELSE confirm_at END
FROM push WHERE (delivery.id, delivery.target) = (push.id, push.target) AND delivery.catalog = push.catalog
RETURNING delivery.id;

-- name: space_fulls
UPDATE crawlerd.delivery SET next_full_at = now() + least(interval '5 minutes', 9 * (
    CASE WHEN has_parts THEN coalesce(now() - began_at, '0') ELSE '0' END
    + (SELECT count(DISTINCT dependent) FROM crawlerd.link WHERE host = delivery.id) / %(rate)s * interval '1s'))
FROM json_to_recordset(%(pushes)s::json) AS push (id text, target integer, has_parts boolean)
WHERE (delivery.id, delivery.target) = (push.id, push.target);

-- name: confirm_later
-- Needs no lease. Nothing is known any more of what the search index holds.
WITH {pushes}
UPDATE crawlerd.delivery SET confirm_at = {confirm_time}, types = NULL
FROM push WHERE (delivery.id, delivery.target) = (push.id, push.target)
RETURNING delivery.id;

-- name: holders
SELECT DISTINCT catalog::text AS key, node_id AS owner FROM crawlerd.claim
WHERE id = ANY (%(ids)s::text[]) AND EXISTS (SELECT FROM crawlerd.delivery WHERE delivery.id = claim.id);

-- name: put_in_doubt
-- A confirmation that is due later stays, since a late request may still land before then. A push under way
-- gets one, because this erases the trace that its pusher would leave by dying.
UPDATE crawlerd.delivery SET
    state = 'in_doubt', pending_method = NULL, pending = NULL, pending_revision = NULL, pending_plan = NULL,
    parts = NULL, parts_acked = NULL,
    confirm_at = CASE WHEN confirm_at > now() THEN confirm_at WHEN state = 'sending' THEN now() + interval '1 minute' END
WHERE id = ANY (%(ids)s::text[]);

-- name: unconfirmed
SELECT id FROM crawlerd.delivery WHERE confirm_at <= now() LIMIT %(limit)s;
