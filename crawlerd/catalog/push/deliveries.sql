-- name: moves
move AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(moves)s::json) AS move (
        id text, target integer, before text, acknowledges boolean, needs_confirming boolean, catalog uuid, state text,
        types text[], inherited text, acked text, acked_revision integer, pending_method text, pending text,
        pending_revision integer, pending_plan uuid, parts integer, parts_acked integer)
);

-- name: confirm_time
now() + %(confirm_after)s * interval '1s';

-- name: begin
-- Returns the deliveries that were still in the state that the sync had read.
WITH {moves}
INSERT INTO crawlerd.delivery AS delivery (
    id, target, catalog, state, types, inherited, acked, acked_revision, pending_method, pending, pending_revision,
    pending_plan, parts, parts_acked, confirm_at)
SELECT id, target, catalog, state, types, inherited, acked, acked_revision, pending_method, pending, pending_revision,
       pending_plan, parts, parts_acked, CASE WHEN needs_confirming THEN {confirm_time} END
FROM move ORDER BY id COLLATE "C"
ON CONFLICT (id, target) DO UPDATE SET
    catalog = excluded.catalog, state = excluded.state, types = excluded.types, inherited = excluded.inherited,
    acked = excluded.acked, acked_revision = excluded.acked_revision,
    pending_method = excluded.pending_method, pending = excluded.pending, pending_revision = excluded.pending_revision,
    pending_plan = excluded.pending_plan, parts = excluded.parts, parts_acked = excluded.parts_acked,
    confirm_at = greatest(delivery.confirm_at, excluded.confirm_at)
WHERE delivery.state = (SELECT before FROM move WHERE move.id = delivery.id)
RETURNING id;

-- name: finish
-- Doubt that arose meanwhile stays. Until no late request can land, the search index may hold its types too.
WITH {moves}
UPDATE crawlerd.delivery SET
    state = CASE WHEN delivery.state = 'in_doubt' THEN 'in_doubt' ELSE move.state END,
    (pending_method, pending, pending_revision, pending_plan, parts, parts_acked) = (
        SELECT move.pending_method, move.pending, move.pending_revision, move.pending_plan, move.parts, move.parts_acked
        WHERE delivery.state <> 'in_doubt'),
    types = CASE WHEN delivery.confirm_at IS NULL AND delivery.state <> 'in_doubt' THEN move.types ELSE delivery.types END,
    inherited = move.inherited, acked = move.acked, acked_revision = move.acked_revision,
    acked_at = CASE WHEN acknowledges THEN now() ELSE acked_at END,
    confirm_at = CASE WHEN needs_confirming THEN {confirm_time} ELSE confirm_at END
FROM move WHERE (delivery.id, delivery.target) = (move.id, move.target) AND delivery.catalog = move.catalog
RETURNING delivery.id;

-- name: confirm_later
-- Needs no lease. Nothing is known any more of what the search index holds.
WITH {moves}
UPDATE crawlerd.delivery SET confirm_at = {confirm_time}, types = NULL
FROM move WHERE (delivery.id, delivery.target) = (move.id, move.target)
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
